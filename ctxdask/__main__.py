from ctxdask.cli.main import main

main(prog_name="ctxdask")
