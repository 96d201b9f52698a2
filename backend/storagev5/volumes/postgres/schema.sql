-- Version 1 of a store. Any change here needs a new version and a migration.

CREATE TABLE store (
    version integer NOT NULL,
    -- Every role in a database may listen on any channel, so this one's name cannot be guessed.
    channel text NOT NULL
);

-- Files and directories. A file with no parent is an orphan: staged, replaced or removed.
CREATE TABLE nodes (
    id bigint PRIMARY KEY,
    parent bigint,
    name text COLLATE "C", -- percent-encoded, since a file name need not be text
    mode integer NOT NULL,
    size bigint NOT NULL,
    mtime bigint NOT NULL, -- nanoseconds
    ctime bigint NOT NULL,
    atime bigint NOT NULL,
    rewrites bigint NOT NULL DEFAULT 0, -- counts the changes to its bytes that were no appends
    expires timestamptz, -- when an orphan may be collected
    UNIQUE (parent, name),
    CHECK ((parent IS NULL) = (expires IS NOT NULL))
) WITH (fillfactor = 80);
CREATE INDEX orphans ON nodes (expires) WHERE expires IS NOT NULL;

-- A file's chunks never overlap, and a gap between them reads as zeros.
CREATE TABLE chunks (
    node bigint REFERENCES nodes ON DELETE CASCADE,
    start bigint,
    data bytea NOT NULL,
    PRIMARY KEY (node, start)
);
-- Uncompressed, so that a slice of a chunk is read without the rest.
ALTER TABLE chunks ALTER data SET STORAGE EXTERNAL;

-- Files that are open for writing at offsets.
CREATE TABLE writers (
    node bigint,
    handle bigint,
    expires timestamptz NOT NULL,
    PRIMARY KEY (node, handle)
);

-- The last transaction that each connection committed.
CREATE TABLE receipts (
    connection bigint PRIMARY KEY,
    serial bigint NOT NULL,
    issued timestamptz NOT NULL
) WITH (fillfactor = 50);

-- The last node that exists along a path, and how many of the path's names lie beyond it.
CREATE FUNCTION walk(path text, OUT missing integer, OUT node nodes) LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[] := string_to_array(path, '/');
    step text;
    child nodes;
BEGIN
    missing := cardinality(names);
    node.id := 1;
    FOREACH step IN ARRAY names LOOP
        SELECT * INTO child FROM nodes WHERE parent = node.id AND name = step;
        EXIT WHEN NOT FOUND;
        node := child;
        missing := missing - 1;
    END LOOP;
    IF node.id = 1 THEN
        SELECT * INTO node FROM nodes WHERE id = 1;
    END IF;
END $$;

-- As walk, and a file found there cannot be written to by others until the transaction ends.
CREATE FUNCTION hold(path text, OUT missing integer, OUT node nodes) LANGUAGE plpgsql AS $$
DECLARE
    walked record := walk(path);
BEGIN
    missing := walked.missing;
    node := walked.node;
    IF missing = 0 AND node.mode & 61440 = 32768 THEN -- S_IFMT, S_IFREG
        SELECT * INTO node FROM nodes WHERE id = node.id FOR NO KEY UPDATE;
    END IF;
END $$;

INSERT INTO store VALUES (1, 'statefs_' || replace(gen_random_uuid()::text, '-', ''));
INSERT INTO nodes
SELECT 1, 0, '', 16832, 0, ns, ns, ns -- a directory with mode 0700
FROM (SELECT (extract(epoch FROM now()) * 1e9)::bigint) AS made (ns);
