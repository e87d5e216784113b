from sessionrank.cli.main import main

main()
