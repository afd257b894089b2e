"""The web page's framework: per-browser-tab state, server-rendered HTML, and the WebSocket that links the two."""
