"""One rank that `launch` started. Outcomes travel in files, for it to report once."""

import pickle
import signal
import sys
from pathlib import Path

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


def main(folder: Path, log_level: int) -> int:
    collect_garbage_rarely()
    log_to_terminal(log_level)
    end_with_torchrun(INTERRUPTED)
    try:
        with signals(STOPS, signal.default_int_handler):
            result = pickle.loads((folder / "work").read_bytes())()
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if not (isinstance(error, InputError | PermissionError) or is_storage_error(error)):
            raise
        (folder / f"error-{current_ranks().rank}").write_text(str(error))
        return 1
    if current_ranks().is_first:
        (folder / "result").write_bytes(pickle.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
