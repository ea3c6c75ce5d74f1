"""`python -m sb3_irl`, the same as the `sb3-irl` command."""

from sb3_irl.zoo.command import main

if __name__ == "__main__":
    main()
