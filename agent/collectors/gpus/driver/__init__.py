"""The reader's process, which alone loads a vendor's library and opens the GPUs."""
