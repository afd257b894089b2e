"""Text for the user that the page and the command line share."""
