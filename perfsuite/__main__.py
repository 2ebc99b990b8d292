from perfsuite.cli import main

main(prog_name="perfsuite")
