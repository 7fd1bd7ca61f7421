from tumorboard.cli import main

raise SystemExit(main())
