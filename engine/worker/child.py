"""The worker process. Its main thread is the only one that calls the model."""

import faulthandler
import os
import queue
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from engine.core.errors import DeviceError, EngineError
from engine.core.request import Interrupt, LoadOptions, Plan
from engine.generator import TextGenerator
from engine.loading import load_generator, prepare_model
from engine.runtime.environment import runtime_facts
from engine.worker.outbox import Outbox
from engine.worker.protocol import Cancel, Command, Done, Failed, Query


class Child:
    def __init__(self, pipe: "Connection[Any, Any]") -> None:
        self._pipe = pipe
        self._send = Outbox(pipe).send
        self._commands: queue.SimpleQueue[Command] = queue.SimpleQueue()
        self._interrupt = Interrupt()
        self._generator: TextGenerator | None = None

    def serve(self) -> None:
        # Ctrl+C reaches the whole console, and it is the parent's to act on.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if sys.stderr:
            faulthandler.enable()
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            command = self._commands.get()
            try:
                self._send(Done(self._carry_out(command)))
            except EngineError as error:
                self._send(Failed(error))
            except MemoryError:
                self._send(Failed(DeviceError("Memory ran out.")))
            except Exception as error:
                traceback.print_exc()
                self._send(Failed(EngineError(f"The engine failed with {error!r}. The terminal has the details.")))

    def _carry_out(self, command: Command) -> object:
        if isinstance(command, LoadOptions):
            return prepare_model(command, self._send)
        if isinstance(command, Plan):
            self._generator = load_generator(command, self._interrupt, self._send)
            return self._generator.network.facts
        if command is Query.RUNTIME_FACTS:
            return runtime_facts()
        assert self._generator
        if command is Query.PROBE_LOGITS:
            return self._generator.probe()
        for event in self._generator.generate(command):
            self._send(event)
        return None

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                message = self._pipe.recv()
                self._interrupt.set(isinstance(message, Cancel))
                if not isinstance(message, Cancel):
                    self._commands.put(message)
        os._exit(0)  # The pipe closes when the parent ends, however it ends.
