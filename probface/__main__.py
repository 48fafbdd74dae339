from probface.cli import main

main()
