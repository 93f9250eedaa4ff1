import uuid
from contextlib import closing

import pytest

from tests.servers.moto import new_bucket, s3_client


@pytest.fixture
def s3(place):
    """A client that changes the place's buckets from outside."""
    with closing(s3_client(place)) as client:
        yield client


@pytest.fixture
def versioned(place, s3):
    name = f"versioned-{uuid.uuid4().hex[:8]}"
    made = new_bucket(place.name, place.endpoint, name)
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    return made


@pytest.fixture
def locked(place, s3):
    """A bucket that keeps each version for a day, whoever asks."""
    name = f"locked-{uuid.uuid4().hex[:8]}"
    made = new_bucket(place.name, place.endpoint, name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    s3.put_object_lock_configuration(
        Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    return made
