"""Engines that load a table and run exported SQL on it, behind one interface."""

import os
import sqlite3
from contextlib import closing
from decimal import Decimal

import duckdb
import pandas as pd
import pytest

import distbench

TABLE = 'my "cases"'
# The engine, and the dialect that it is given.
ENGINE_DIALECTS = [
    ("sqlite", None),
    ("duckdb", None),
    ("sqlite", "sqlite"),
    ("duckdb", "duckdb"),
    ("postgres", "postgres"),
]
if os.environ.get("SQL_ENGINE") == "spark":  # set by scripts/spark_check
    ENGINE_DIALECTS = [("spark", "spark")]
_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "u": "BIGINT", "b": "BOOLEAN", "O": "TEXT"}


class QueryError(Exception):
    """The engine raised an error in running the query."""


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


def format_literal(value):
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    return "'" + str(value).replace("'", "''") + "'"


class Database:
    name, table = TABLE, quote_identifier(TABLE)

    def __init__(self, engine, dialect, connection, error):
        self.engine, self.dialect, self._connection, self._error = (
            engine,
            dialect,
            connection,
            error,
        )

    def execute(self, query):
        try:
            cursor = self._connection.execute(query)
            names = [column[0] for column in cursor.description or ()]
            return pd.DataFrame(cursor.fetchall() if names else [], columns=names, dtype=object)
        except self._error as error:
            raise QueryError(str(error)) from None

    def load(self, frame, types=None):
        """Store `frame` as the test table. `types` overrides the SQL type of the columns in it."""
        sql_types = {name: _TYPES[dtype.kind] for name, dtype in frame.dtypes.items()} | (
            types or {}
        )
        columns = ", ".join(f"{quote_identifier(name)} {sql_types[name]}" for name in frame)
        self.execute(f"DROP TABLE IF EXISTS {self.table}")
        self.execute(f"CREATE TABLE {self.table} ({columns})")
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        if self.engine == "sqlite":
            rows = [
                [str(value) if isinstance(value, Decimal) else value for value in row]
                for row in rows
            ]
            placeholders = ", ".join("?" * frame.shape[1])
            self._connection.executemany(f"INSERT INTO {self.table} VALUES ({placeholders})", rows)
        else:
            values = ", ".join(f"({', '.join(map(format_literal, row))})" for row in rows)
            self.execute(f"INSERT INTO {self.table} VALUES {values}")

    def score(self, model, **options):
        """Return the result of the query of `model` on the most recently loaded table."""
        return self.execute(distbench.to_sql(model, self.name, dialect=self.dialect, **options))


class SparkDatabase(Database):
    name = table = "cases"

    def execute(self, query):
        try:
            result = self._connection.sql(query)
            return pd.DataFrame(map(tuple, result.collect()), columns=result.columns, dtype=object)
        except self._error as error:
            raise QueryError(str(error)) from None

    def load(self, frame, types=None):
        import pyarrow as pa

        sql_types = {name: _TYPES[dtype.kind] for name, dtype in frame.dtypes.items()} | (
            types or {}
        )
        texts = [
            [None if pd.isna(value) else str(value) for value in frame[name]] for name in frame
        ]
        table = pa.table([pa.array(column, pa.string()) for column in texts], names=list(frame))
        names = {name: f"`{name.replace('`', '``')}`" for name in frame}
        spark_types = {"TEXT": "STRING", "DOUBLE PRECISION": "DOUBLE", "CHAR(9)": "STRING"}
        casts = (
            f"CAST({q} AS {spark_types.get(sql_types[n], sql_types[n])}) AS {q}"
            for n, q in names.items()
        )
        loaded = self._connection.createDataFrame(table).selectExpr(*casts)
        # The planner evaluates a query on literal rows directly, which is fast. Checkpointed rows
        # run a job.
        stored = loaded.coalesce(1).localCheckpoint() if len(frame) > 100 else loaded
        stored.createOrReplaceTempView(self.table)


def extract_outputs(result, names):
    """Return the output columns `names` of a query `result`, as one `decide` dict per row."""
    model_columns = result.iloc[:, : len(names)].rename(
        columns=lambda n: n.removeprefix("distbench_")
    )
    return model_columns[list(names)].to_dict("records")


@pytest.fixture(scope="session")
def duck():
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        yield connection


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local[1]",
        "spark.sql.ansi.enabled": os.environ.get("SPARK_ANSI", "true"),
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.log.level": "OFF",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with SparkSession.builder.config(map=settings).getOrCreate() as session:
        yield session


@pytest.fixture(
    params=ENGINE_DIALECTS, ids=lambda pair: f"{pair[0]}-{'own' if pair[1] else 'shared'}"
)
def database(request):
    """Each engine with its own dialect, and SQLite and DuckDB with the one that they share."""
    engine, dialect = request.param
    if engine == "sqlite":
        with closing(sqlite3.connect(":memory:")) as connection:
            yield Database(engine, dialect, connection, sqlite3.Error)
    elif engine == "duckdb":
        yield Database(engine, dialect, request.getfixturevalue("duck"), duckdb.Error)
    elif dialect == "spark":
        from pyspark.errors import PySparkException

        yield SparkDatabase(engine, dialect, request.getfixturevalue("spark"), PySparkException)
    else:
        connection = request.getfixturevalue("postgres")
        yield Database(engine, dialect, connection, connection.Error)
