"""From a lazy graph to commands: order, lay out, fuse, donate, submit."""
