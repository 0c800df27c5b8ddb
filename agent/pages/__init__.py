"""Web pages, drawn whole on the server: each is one file that fetches nothing."""
