import atexit
import gc

from ctxdask.cli.main import main


def run() -> None:
    # Walking the libraries' objects, on import and at exit, would take a sixth of a small job's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main(prog_name="ctxdask")


if __name__ == "__main__":
    run()
