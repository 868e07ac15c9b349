"""The same as ``mixzoo train``. Try: python train.py --config bernoulli_mnist.yaml"""

import sys

from mixzoo.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
