from jaxail.cli.main import main

main()
