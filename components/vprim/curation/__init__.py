"""From labelled folders to reviewed, balanced pictures."""
