"""The command line: arguments in, text out.

`main`, `commands` and `options` import no numerical library, so that `--help` is quick.
"""
