"""The page's frame, which holds each feature's tab, and the page's own HTTP routes."""
