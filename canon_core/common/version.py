"""The version of Canon. The add-on's manifest must state the same one."""

__version__ = "0.2.0"

if __name__ == "__main__":  # the add-on checks an Existing Python with this
    print(__version__)
