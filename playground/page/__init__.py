"""The web page's overall layout, which holds the Chat, Config and other tabs, and the page's own HTTP routes."""
