"""Imports Gradio in the app's quick way before a test file of this folder imports it in the usual way."""

from playground.startup import import_gradio

import_gradio()
