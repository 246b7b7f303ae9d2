"""Starts a broker, PostgreSQL and Spark, and builds bronze, silver and gold tables."""

import argparse
import sys
import time
from pathlib import Path

import millweir
import millweir.pipelines
from millweir.apps import MillweirError
from tools.peer.jars import PeerUnavailable
from tools.peer.postgres import PostgresServer  # a throwaway one, in place of your database

from . import jobs, story


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.lakehouse", description=__doc__)
    parser.add_argument("lake", nargs="?", help="a directory, or a URL such as s3://BUCKET/PREFIX")
    place = parser.parse_args().lake or "build/lakehouse"
    # The broker and the database are new each time, so the tables must be too.
    run = time.strftime("%Y%m%d-%H%M%S")
    directory = Path("build/lakehouse", run).absolute()
    directory.mkdir(parents=True)
    warehouse = f"{place.rstrip('/')}/{run}" if "://" in place else str(Path(place, run).absolute())
    with millweir.Broker() as broker, PostgresServer() as postgres:
        spark = millweir.pipelines.session("lakehouse")
        lake = jobs.Lake(spark, f"sqlite:///{directory}/catalog.db", warehouse)
        story.tell(lake, postgres.url(), broker.bootstrap_servers, directory)
        lake.read(jobs.GOLD).orderBy("day", "country", "channel").show(50)
    print(f"The tables are in {warehouse}, and their catalog is {lake.catalog}")


if __name__ == "__main__":
    try:
        main()
    except (MillweirError, PeerUnavailable) as error:
        sys.exit(f"lakehouse: {error}")
    except KeyboardInterrupt:
        pass
