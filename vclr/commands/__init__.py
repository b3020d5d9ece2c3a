"""The subcommands of `vclr`. Heavy imports wait until one runs, so that `--help` is quick."""
