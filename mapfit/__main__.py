from mapfit.cli import main

main()
