"""What a report or a sum says, in words and figures, for a terminal, a page or a mail alike."""
