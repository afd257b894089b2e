"""The web page, its server and the command line. Other programs should not import from this package."""

import os

# Gradio and the Hub client read these when they are imported.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
