"""Alembic's entry point. `minga.db.migrate` supplies the connection and its transaction."""

from alembic import context

from minga.db.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    compare_server_default=True,
)
with context.begin_transaction():
    context.run_migrations()
