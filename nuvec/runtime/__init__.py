"""What both back ends share: commands, their queue, memory and plans."""
