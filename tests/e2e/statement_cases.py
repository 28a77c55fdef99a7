"""Every kind of statement that is replayed, with the ids that each table ends with.

In a script, `{db}` and `{other}` are the policy's two databases. No statement hides the effect of an earlier one
unless that is its point.
"""

from dataclasses import dataclass

from harness.warehouse import FULL_ACID, INSERT_ONLY

FAILS = "-- fails\n"


@dataclass(frozen=True)
class Case:
    script: str
    expected_ids: dict[str, list[int]]
    partitioned: tuple[str, ...] = ()


def _overwrite(storage: str) -> Case:
    return Case(
        f"""
        create table {{db}}.replaced (id int, v string) {storage};
        insert into {{db}}.replaced values (1, 'old'), (9, 'old');
        insert overwrite table {{db}}.replaced values (2, 'new');
        insert into {{db}}.replaced values (3, 'later');
        create table {{db}}.emptied (id int, v string) {storage};
        insert into {{db}}.emptied values (1, 'old');
        insert overwrite table {{db}}.emptied select * from {{db}}.replaced where id < 0;
        create table {{db}}.refilled {storage} as select 1 id, 'old' v;
        insert overwrite table {{db}}.refilled select * from {{db}}.emptied;
        insert into {{db}}.refilled values (5, 'new');
        """,
        {"{db}.replaced": [2, 3], "{db}.emptied": [], "{db}.refilled": [5]},
    )


def _partitions(storage: str) -> Case:
    return Case(
        f"""
        create table {{db}}.t (id int, v string) partitioned by (p string, n int) {storage};
        insert into {{db}}.t partition (p = 'static', n = 1) values (1, 'a');
        insert into {{db}}.t values (2, 'b', 'static', 1), (3, 'c', 'a b/c:%', 2), (4, 'd', 'Up=#]', 3),
            (5, 'e', null, 4), (6, 'f', 'replaced', 5), (7, 'g', 'truncated', 6);
        insert into {{db}}.t partition (p = 'a b/c:%', n = 2) values (8, 'h');
        insert overwrite table {{db}}.t partition (p = 'replaced', n = 5) values (9, 'i');
        truncate table {{db}}.t partition (p = 'truncated', n = 6);
        """,
        {"{db}.t": [1, 2, 3, 4, 5, 8, 9]},
        partitioned=("{db}.t",),
    )


CASES = {
    "insert-update-delete": Case(
        f"""
        create table {{db}}.t (id int, v string) {FULL_ACID};
        insert into {{db}}.t values (1, 'a'), (2, 'b'), (3, 'c');
        update {{db}}.t set v = 'updated' where id = 2;
        delete from {{db}}.t where id = 1;
        insert into {{db}}.t values (4, null);
        """,
        {"{db}.t": [2, 3, 4]},
    ),
    "merge": Case(
        f"""
        create table {{db}}.t (id int, v string) {FULL_ACID};
        insert into {{db}}.t values (1, 'a'), (2, 'b'), (3, 'c');
        create table {{db}}.changes (id int, v string) {INSERT_ONLY};
        insert into {{db}}.changes values (1, 'delete'), (2, 'updated'), (4, 'inserted');
        merge into {{db}}.t t using {{db}}.changes c on t.id = c.id
            when matched and c.v = 'delete' then delete
            when matched then update set v = c.v
            when not matched then insert values (c.id, c.v);
        """,
        {"{db}.t": [2, 3, 4], "{db}.changes": [1, 2, 4]},
    ),
    "ctas-and-union": Case(
        f"""
        create table {{db}}.acid {FULL_ACID} as select 1 as id, 'a' as v;
        create table {{db}}.plain {INSERT_ONLY} as select * from {{db}}.acid;
        insert into {{db}}.plain select id + 1, v from {{db}}.acid union all select id + 2, v from {{db}}.acid;
        insert into {{db}}.acid select id + 10, v from {{db}}.plain union all select id + 20, v from {{db}}.acid;
        """,
        {"{db}.acid": [1, 11, 12, 13, 21], "{db}.plain": [1, 2, 3]},
    ),
    "overwrite-full-acid": _overwrite(FULL_ACID),
    "overwrite-insert-only": _overwrite(INSERT_ONLY),
    # Loaded files have no row ids of their own: readers make them up from the folder, and deletes depend on that.
    "load-data": Case(
        f"""
        create table {{db}}.loaded (id int, v string) {FULL_ACID};
        insert into {{db}}.loaded values (9, 'old');
        insert overwrite directory '/tmp/{{db}}/first' stored as orc select stack(2, 1, 'a', 2, 'b') as (id, v);
        load data inpath '/tmp/{{db}}/first' overwrite into table {{db}}.loaded;
        insert overwrite directory '/tmp/{{db}}/second' stored as orc select 3 id, 'c' v;
        load data inpath '/tmp/{{db}}/second' into table {{db}}.loaded;
        delete from {{db}}.loaded where id = 1;
        """,
        {"{db}.loaded": [2, 3]},
    ),
    "truncate": Case(
        f"""
        create table {{db}}.refilled (id int, v string) {FULL_ACID};
        insert into {{db}}.refilled values (1, 'old'), (9, 'old');
        truncate table {{db}}.refilled;
        insert into {{db}}.refilled values (2, 'new');
        create table {{db}}.emptied (id int, v string) {INSERT_ONLY};
        insert into {{db}}.emptied values (1, 'old');
        truncate table {{db}}.emptied;
        """,
        {"{db}.refilled": [2], "{db}.emptied": []},
    ),
    "partitions-full-acid": _partitions(FULL_ACID),
    "partitions-insert-only": _partitions(INSERT_ONLY),
    "buckets": Case(
        f"""
        create table {{db}}.acid (id int, v string) partitioned by (p string) clustered by (id) into 3 buckets
            {FULL_ACID};
        insert into {{db}}.acid values (1, 'a', 'x'), (2, 'b', 'x'), (3, 'c', 'x'), (4, 'd', 'y'), (5, 'e', 'y');
        update {{db}}.acid set v = 'updated' where id in (2, 4);
        delete from {{db}}.acid where id in (1, 5);
        create table {{db}}.plain (id int, v string) clustered by (id) into 3 buckets {INSERT_ONLY};
        insert into {{db}}.plain select id, v from {{db}}.acid;
        """,
        {"{db}.acid": [2, 3, 4], "{db}.plain": [2, 3, 4]},
        partitioned=("{db}.acid",),
    ),
    "aborted-statement": Case(
        f"""
        create table {{db}}.t (id int, v string) {FULL_ACID};
        insert into {{db}}.t values (1, 'a'), (2, 'b');
        {FAILS}insert into {{db}}.t select id + 10, v from {{db}}.t where assert_true(id < 2) is null;
        insert into {{db}}.t values (3, 'c');
        """,
        {"{db}.t": [1, 2, 3]},
    ),
    "several-tables-and-databases": Case(
        f"""
        create database {{other}};
        create table {{db}}.acid (id int, v string) {FULL_ACID};
        create table {{db}}.plain (id int, v string) {INSERT_ONLY};
        create table {{other}}.parts (id int, v string) partitioned by (p string) {FULL_ACID};
        from (select explode(array(1, 2, 3)) as id) numbers
            insert into {{db}}.acid select id, 'a' where id < 3
            insert into {{db}}.plain select id, 'b' where id > 1
            insert into {{other}}.parts partition (p = 'x') select id, 'c';
        """,
        {"{db}.acid": [1, 2], "{db}.plain": [2, 3], "{other}.parts": [1, 2, 3]},
        partitioned=("{other}.parts",),
    ),
}
