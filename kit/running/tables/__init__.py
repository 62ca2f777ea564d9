"""Text, cells and numbers as people and spreadsheets save them, for traces and logs alike."""
