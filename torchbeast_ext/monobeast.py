"""`python -m torchbeast_ext.monobeast`: runs the command lines of TorchBeast's MonoBeast and of RIDE's main.py."""

from torchbeast_ext.cli.monobeast import main

if __name__ == "__main__":
    main()
