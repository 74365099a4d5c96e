"""What a command's exit code means, and how its errors are shown."""

import os
import signal
import sys
import time
from collections.abc import Callable

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import is_storage_error
from trackpolicy.common.process import (
    INTERRUPTED,
    STOPS,
    collect_garbage_rarely,
    log_to_terminal,
    signals,
)
from trackpolicy.common.ranks import current_ranks, end_with_torchrun

BAD_INPUT = 2
EPISODES_FAILED = 3


def guarded(command: Callable[[], int]) -> int:
    """Run a command, and turn what the user caused into a message and an exit code."""
    collect_garbage_rarely()
    log_to_terminal()
    end_with_torchrun(INTERRUPTED)
    with signals(STOPS, signal.default_int_handler):  # they then work in a shell's background too
        try:
            return command()
        except InputError as error:
            return _complain(f"error: {error}", BAD_INPUT)
        except MemoryError as error:
            advice = "Lower data.batch_size, data.image_size or mapping.size."
            return _complain(f"error: memory has run out ({error}). {advice}", BAD_INPUT)
        except KeyboardInterrupt:
            return _complain("\nInterrupted. Run the same command again to finish.", INTERRUPTED)
        except BrokenPipeError:  # as in `trackpolicy inspect PATH | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except OSError as error:
            if is_storage_error(error) or isinstance(error, PermissionError | NotADirectoryError):
                advice = "Check the path, its permissions and space."
                return _complain(f"error: {error}. {advice}", BAD_INPUT)
            raise


def _complain(message: str, code: int) -> int:
    if not current_ranks().is_first and code == BAD_INPUT:
        try:
            time.sleep(5)  # rank 0 usually has the same to say, and then torchrun ends this one
        except KeyboardInterrupt:
            return code
    print(message, file=sys.stderr, flush=True)
    return code
