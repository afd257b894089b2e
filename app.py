"""Starts ONNX Playground. A spawned worker imports this file again, so it imports nothing at the top."""

if __name__ == "__main__":
    from playground.cli import main

    raise SystemExit(main())
