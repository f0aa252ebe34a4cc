"""The HTTP service that gives devices models and rows, and its Python client. See docs/service.md.

`api` checks requests, and hands them to one of `datasets`, `transforms`, `library` (the models)
and `rounds`. Those keep their records in `tables`, and their files in a `Home` or in the store.
"""
