"""The generation settings of a browser tab (a preset plus overrides), and their controls on Chat and Config."""
