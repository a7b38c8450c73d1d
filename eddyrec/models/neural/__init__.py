"""The only code that imports torch, which takes seconds. Import these modules where they are used."""
