"""The reader, which works out what the tables of a user mean and makes `Records` of them.

Every rule that infers a meaning from a header or a cell belongs here. Other folders import only the names below.
"""

from pkpred.reading.patients import read_patients
from pkpred.reading.reader import RecordsLike, as_records, read_records
from pkpred.reading.stated import stated_records

__all__ = ["RecordsLike", "as_records", "read_patients", "read_records", "stated_records"]
