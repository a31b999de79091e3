"""`python -m sub_claude.daemon HOME STATE`. It closes its output once it listens; until then that is for complaints."""

import gc
import os
import sys

if __name__ == "__main__":
    if os.fork():  # So that whoever ends the caller's process tree does not end the daemon.
        os._exit(0)
    gc.disable()  # Until all is imported, which leaves no garbage to find.
    from sub_claude.daemon.main import main

    main(*sys.argv[1:])
