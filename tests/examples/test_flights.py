"""The demo's features hold nothing that is unknown when a flight's hour begins."""

import runpy
from pathlib import Path

import yaml

FOLDER = Path(__file__).parents[2] / "examples/flights"
prepare = runpy.run_path(str(FOLDER / "prepare.py"))


def at(hour, **cells):
    record = {"year": 2013, "month": 3, "day": 4, "hour": hour, "origin": "JFK"} | cells
    return {name: str(cell) for name, cell in record.items()}


def flight(hour, minute, delay):
    record = at(hour, minute=minute, dep_delay=delay, arr_delay=delay, carrier="AA", flight=1, tailnum="N1", dest="LAX")
    return prepare["Flight"](record, prepare["hour_of"](record))


def examples(flights, weather=()):
    return list(prepare["examples"](flights, weather))


def test_earlier_departures_count_and_a_cancelled_one_is_late_but_no_example():
    rows = examples([flight(12, 30, 15), flight(11, 44, 15), flight(11, 0, 14), flight(10, 0, "NA"), flight(9, 0, 0)])
    assert [row["late"] for row in rows] == [1, 1, 0, 0]
    assert (rows[0]["origin_late"], rows[0]["carrier_late"]) == ("0.667", "0.500")


def test_outcomes_from_the_start_of_the_hour_on_change_only_the_label():
    def noon_flight(delay):
        flights = [flight(12, 0, delay), flight(11, 0, 0), flight(11, 45, delay), flight(13, 0, delay)]
        return examples(flights, [at(11, humid=50), at(12, humid=delay)])[0]

    assert noon_flight(90) == noon_flight(0) | {"late": 1}
    assert noon_flight(0)["humidity"] == "0.500"


def test_the_job_reads_columns_that_are_written():
    data = yaml.safe_load((FOLDER / "job.yaml").read_text())["data"]
    assert {data["label"], *data["dense"], *data["sparse"]} <= set(examples([flight(12, 0, 0)])[0])
