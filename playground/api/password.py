"""Names the environment variable from which the server, and the samples of its API, read its password."""

PASSWORD_VARIABLE = "ONNX_PLAYGROUND_PASSWORD"
