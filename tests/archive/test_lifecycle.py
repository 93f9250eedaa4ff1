"""`lifecycle apply` and `check` against the rules of real and scripted servers."""

import json
import re
import uuid
from contextlib import closing
from datetime import UTC, datetime

import pytest

from fsstore import ConfigurationError
from fsstore.archive import apply_ttl, check_lifecycle
from fsstore.backends.rules import RuleSet
from fsstore.templates import render
from tests.servers.gcs import BUCKET, Gcs, failure, gcs_server
from tests.servers.moto import new_bucket, s3_client
from tests.servers.scripted import Answer


def s3_rule(prefix="", days=10, **more):
    scope = {"ID": "theirs", "Status": "Enabled", "Filter": {"Prefix": prefix}}
    return scope | {"Expiration": {"Days": days}} | more


def gcs_rule(action="Delete", **condition):
    return {"action": {"type": action}, "condition": condition}


def transition(storage_class, days):
    return s3_rule(Expiration={}, Transitions=[{"Days": days, "StorageClass": storage_class}])


@pytest.fixture(params=["moto", "minio"])
def s3(request, server):
    """A bucket of its own, since rules are bucket-wide, and a client for it."""
    bucket = f"rules-{uuid.uuid4().hex[:8]}"
    place = new_bucket(request.param, server(request.param).endpoint, bucket)
    with closing(s3_client(place)) as client:
        yield place, client, bucket


async def test_apply_keeps_other_rules_and_other_tenants_and_then_changes_nothing(s3, watch):
    place, client, bucket = s3

    def ages():
        rules = client.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"]
        found = {it["Filter"]["Prefix"]: it for it in rules if it["Expiration"].get("Days")}
        return {prefix: rule["Expiration"]["Days"] for prefix, rule in found.items()}

    old_style = {"ID": "theirs", "Status": "Enabled", "Prefix": "logs/", "Expiration": {"Days": 3}}
    client.put_bucket_lifecycle_configuration(
        Bucket=bucket, LifecycleConfiguration={"Rules": [old_style]}
    )
    watch.limit(rules_settle_seconds=0.01)
    one, two = (watch.store(place.child(it).url, place.options) for it in ("one", "two"))
    await apply_ttl(one, 30)
    await apply_ttl(two, 10)
    await apply_ttl(two, 20)
    others = {"logs/": 3, "two/sessions/": 22, "two/summaries/": 22}
    assert ages() == others | {"one/sessions/": 33, "one/summaries/": 33}
    assert not (await apply_ttl(one, 30)).changes
    assert await check_lifecycle(one) == (30, [])

    await apply_ttl(one, None)
    assert ages() == others
    assert await check_lifecycle(one) == (None, [])


async def test_a_bucket_of_summaries_gets_its_own_rule_and_the_last_rule_can_go(s3, watch):
    place, client, bucket = s3
    other = new_bucket(place.name, place.endpoint, f"{bucket}-summaries")
    watch.limit(rules_settle_seconds=0.01)
    async with watch.store(place.url, place.options, summaries_url=other.url) as store:
        assert (await apply_ttl(store, 30)).installed == [place.url, other.url]
        for name, prefix in (bucket, "sessions/"), (f"{bucket}-summaries", "summaries/"):
            rules = client.get_bucket_lifecycle_configuration(Bucket=name)["Rules"]
            assert {rule["Filter"]["Prefix"] for rule in rules} == {prefix}
        await apply_ttl(store, None)
    with pytest.raises(client.exceptions.ClientError, match="NoSuchLifecycleConfiguration"):
        client.get_bucket_lifecycle_configuration(Bucket=bucket)


def test_s3_servers_take_the_rendered_documents(s3):
    place, client, _ = s3
    bucket = f"locked-{uuid.uuid4().hex[:8]}"
    url = new_bucket(place.name, place.endpoint, bucket, ObjectLockEnabledForBucket=True).url
    lock = render("lock", url, days=1).document
    client.put_object_lock_configuration(Bucket=bucket, ObjectLockConfiguration=lock)
    version = client.put_object(Bucket=bucket, Key="new")["VersionId"]
    with pytest.raises(client.exceptions.ClientError, match=r"AccessDenied|WORM"):
        client.delete_object(Bucket=bucket, Key="new", VersionId=version)
    # MinIO has no storage classes of S3's, and none of the guard's condition keys.
    rules = render("cold" if place.name == "moto" else "ttl", url, ttl_days=90).document
    client.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration=rules)
    stored = client.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"]
    assert [rule["ID"] for rule in stored] == [rule["ID"] for rule in rules["Rules"]]
    if place.name == "moto":
        del rules["Rules"][-1]["Filter"]["And"]["ObjectSizeGreaterThan"]  # moto does not keep it
        assert stored == rules["Rules"]
        client.put_bucket_policy(Bucket=bucket, Policy=render("guard", url).native)


class GcsWithRules(Gcs):
    def __init__(self, rules, rival=None, forbidden=()):
        super().__init__(write_interval=0)
        self.rules, self.generation, self.rival, self.forbidden = rules, 1, rival, forbidden
        self.calls = []

    def __call__(self, call):
        if call.path != f"/storage/v1/b/{BUCKET}":
            return super().__call__(call)
        self.calls.append(call.method)
        if call.method in self.forbidden:
            return failure(403, "forbidden", "Permission denied.")
        if call.method == "PATCH":
            if self.rival:
                self.rules, self.rival = [*self.rules, self.rival], None
                self.generation += 1
            if call.query["ifMetagenerationMatch"] != str(self.generation):
                return failure(412, "conditionNotMet", "A pre-condition did not hold.")
            self.rules = json.loads(call.body)["lifecycle"]["rule"]
            self.generation += 1
        bucket = {"lifecycle": {"rule": self.rules}} if self.rules else {}
        return Answer(
            200, body=json.dumps(bucket | {"metageneration": str(self.generation)}).encode()
        )


async def test_on_gcs_a_rule_that_someone_adds_meanwhile_is_kept(open_store):
    theirs = [gcs_rule(age=3, matchesPrefix=[name]) for name in ("logs/", "tmp/")]
    gcs = GcsWithRules(theirs[:1], rival=theirs[1])
    with gcs_server(gcs) as place:
        store = open_store(place.child("root"))
        for days in 30, 60:
            await apply_ttl(store, days)
            assert gcs.rules == theirs + render("ttl", store.url, ttl_days=days).document["rule"]
        assert not (await apply_ttl(store, 60)).changes
        await apply_ttl(store, None)
        assert gcs.rules == theirs


async def test_on_gcs_the_idle_rules_of_0_1_0_go_and_nothing_is_waited_for(open_store, caplog):
    def abort(prefix, age=1):
        return gcs_rule("AbortIncompleteMultipartUpload", age=age, matchesPrefix=[prefix])

    theirs = [abort("other/sessions/"), abort("root/sessions/", age=7)]
    gcs = GcsWithRules([*theirs, abort("root/sessions/"), abort("root/summaries/")])
    with gcs_server(gcs) as place:
        store = open_store(place.child("root"))
        await apply_ttl(store, 30)
    assert gcs.rules[:2] == theirs
    assert [rule["action"]["type"] for rule in gcs.rules[2:]] == ["Delete"] * 4
    lock, rules = ["GET"] * 2, ["GET", "GET", "PATCH"]  # once for the summaries, once for the TTL
    assert (gcs.calls, caplog.records) == (lock + rules, [])


async def test_without_the_right_to_read_rules_nothing_changes_unless_they_are_skipped(open_store):
    gcs = GcsWithRules([], forbidden=("GET", "PATCH"))
    with gcs_server(gcs) as place:
        store = open_store(place)
        with pytest.raises(ConfigurationError, match=r"storage\.buckets\.get.*--skip-rules"):
            await apply_ttl(store, 30)
        assert gcs.objects == {}
        await apply_ttl(store, 30, skip_rules=True)
        days, (finding,) = await check_lifecycle(store)
    assert (days, finding.level) == (30, "note")
    assert "sooner than 33 days" in finding.message


@pytest.mark.places("azure")
async def test_on_azure_a_longer_ttl_waits_for_a_person_to_install_its_rule(place, open_store):
    store = open_store(place)
    first = await apply_ttl(store, 30)
    assert not first.waiting
    assert '"daysAfterModificationGreaterThan": 33' in first.commands[0]
    account = re.search(r"AccountName=(\w+)", place.options["connection_string"])[1]
    assert f"--account-name {account} " in first.commands[0]
    assert (await apply_ttl(store, 60)).waiting
    assert (await check_lifecycle(store)).ttl_days == 30
    await apply_ttl(store, 60, skip_rules=True)
    assert (await check_lifecycle(store)).ttl_days == 60


@pytest.fixture
def ruled(bucket):
    """A store in memory that goes by a provider's URL, and the list of its bucket's rules."""

    return lambda scheme: (bucket.store(f"{scheme}://bucket/root"), bucket.rules)


async def add(rules, rule):
    await rules.replace(RuleSet([*(await rules.read()).rules, rule]))


@pytest.mark.parametrize(
    ("scheme", "rule", "expected"),
    [
        ("s3", s3_rule(), "error: after 10 days, and a TTL of 30 days needs 33"),
        ("s3", s3_rule("root/sessions/project", 32), "error: takes the start off"),
        ("s3", s3_rule("root/sessions/", 33), None),
        ("s3", s3_rule("root/summaries/"), None),
        ("s3", s3_rule("root/", 400), "error: deletes fsstore.json"),
        ("s3", s3_rule("rooted/"), None),
        ("s3", s3_rule("root/e", 400), "warning: deletes the records under erased/"),
        ("s3", s3_rule("root/erased/0f"), "warning: deletes the records under erased/"),
        ("gs", gcs_rule(age=400, matchesSuffix=["0f"]), "warning: records under erased/"),
        ("gs", gcs_rule(age=1, matchesPrefix=["root/erased/"], matchesSuffix=[".json"]), None),
        ("s3", s3_rule(Status="Disabled"), None),
        ("s3", s3_rule(Filter={"And": {"Prefix": "ro", "ObjectSizeLessThan": 9}}), "error: start"),
        ("s3", s3_rule(Filter={"Tag": {"Key": "a", "Value": "b"}}), "warning: If you tag"),
        ("s3", s3_rule(Expiration={"Date": str(datetime.now(UTC))}), "error: start"),
        ("s3", s3_rule(Expiration={}, NoncurrentVersionExpiration={"NoncurrentDays": 1}), None),
        ("s3", transition("GLACIER", 5), "error: cannot be read"),
        ("s3", transition("GLACIER_IR", 5), "warning: bills 90 days"),
        ("gs", gcs_rule(age=10), "error: takes the start off"),
        ("gs", gcs_rule(age=10, matchesSuffix=[".zst"]), "error: takes the start off"),
        ("gs", gcs_rule(age=10, matchesSuffix=[".tmp"]), None),
        ("gs", gcs_rule(createdBefore="2030-01-01"), "error: takes the start off"),
        ("gs", gcs_rule(age=1, isLive=False), None),
        ("gs", gcs_rule(numNewerVersions=2), None),
        ("gs", gcs_rule("AbortIncompleteMultipartUpload", age=1), None),
    ],
)
async def test_check_tells_a_harmful_rule_from_a_harmless_one(ruled, scheme, rule, expected):
    store, rules = ruled(scheme)
    await apply_ttl(store, 30)
    await add(rules, rule)
    findings = (await check_lifecycle(store)).findings
    level, _, words = (expected or "").partition(": ")
    assert [(it.level, words in it.message) for it in findings] == [(level, True)] * bool(expected)


async def test_check_finds_a_ttl_with_no_rule_and_a_rule_with_no_ttl(ruled, bucket):
    store, _ = ruled("s3")
    await apply_ttl(store, 30, skip_rules=True)
    findings = (await check_lifecycle(store)).findings
    assert [(it.level, "No rule deletes" in it.message) for it in findings] == [
        ("warning", True)
    ] * 2
    await apply_ttl(store, 30)
    del bucket.objects["fsstore.json"]
    (finding,) = (await check_lifecycle(store)).findings
    assert (finding.level, "no TTL is set" in finding.message) == ("error", True)


@pytest.mark.parametrize("skip_rules", [False, True])
async def test_a_ttl_is_not_lengthened_past_a_rule_that_stays(ruled, skip_rules):
    store, rules = ruled("s3")
    await apply_ttl(store, 30)
    if not skip_rules:
        await add(rules, s3_rule("root/sessions/", 40))
    with pytest.raises(ConfigurationError, match="left as it is"):
        await apply_ttl(store, 60, skip_rules=skip_rules)
    assert await check_lifecycle(store) == (30, [])


async def test_on_a_directory_bucket_check_says_what_the_rules_need(bucket):
    store = bucket.store("s3://fast--use1-az4--x-s3/root")
    await apply_ttl(store, 30)
    (finding,) = (await check_lifecycle(store)).findings
    assert (finding.level, "lifecycle.s3.amazonaws.com" in finding.message) == ("note", True)
