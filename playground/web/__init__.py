"""The page's framework: sessions, the stream, views, actions, fields, templates and the browser's script."""
