"""Configuration, trees and the table of element-wise operations. Nothing here knows arrays."""
