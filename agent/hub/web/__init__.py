"""The hub's web pages: who is asking, and what each page needs of the store."""
