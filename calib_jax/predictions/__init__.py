"""The one record of a model's predictions, and the readers of users' tables and arrays."""
