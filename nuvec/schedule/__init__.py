"""From a lazy graph to commands: order, lay out, fuse, donate, submit."""

from nuvec.backends import opening

opening.install()
