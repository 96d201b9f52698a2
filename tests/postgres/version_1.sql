-- pg_dump of a store of schema version 1. Frozen: a later version gets a dump of its own.
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA statefs_frozen;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE statefs_frozen.nodes (
    id bigint NOT NULL,
    parent bigint,
    name text COLLATE pg_catalog."C",
    mode integer NOT NULL,
    size bigint NOT NULL,
    mtime bigint NOT NULL,
    ctime bigint NOT NULL,
    atime bigint NOT NULL,
    rewrites bigint DEFAULT 0 NOT NULL,
    expires timestamp with time zone,
    CONSTRAINT nodes_check CHECK (((parent IS NULL) = (expires IS NOT NULL)))
)
WITH (fillfactor='80');
CREATE FUNCTION statefs_frozen.hold(path text, OUT missing integer, OUT node statefs_frozen.nodes) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    walked record := walk(path);
BEGIN
    missing := walked.missing;
    node := walked.node;
    IF missing = 0 AND node.mode & 61440 = 32768 THEN -- S_IFMT, S_IFREG
        SELECT * INTO node FROM nodes WHERE id = node.id FOR NO KEY UPDATE;
    END IF;
END $$;
CREATE FUNCTION statefs_frozen.walk(path text, OUT missing integer, OUT node statefs_frozen.nodes) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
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
CREATE TABLE statefs_frozen.chunks (
    node bigint NOT NULL,
    start bigint NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE ONLY statefs_frozen.chunks ALTER COLUMN data SET STORAGE EXTERNAL;
CREATE TABLE statefs_frozen.receipts (
    connection bigint NOT NULL,
    serial bigint NOT NULL,
    issued timestamp with time zone NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE statefs_frozen.store (
    version integer NOT NULL,
    channel text NOT NULL
);
CREATE TABLE statefs_frozen.writers (
    node bigint NOT NULL,
    handle bigint NOT NULL,
    expires timestamp with time zone NOT NULL
);
COPY statefs_frozen.chunks (node, start, data) FROM stdin;
8958952302737436693	0	\\x7b7d
7612501816078124836	0	\\x7b226e6577223a747275657d
6689383922792486343	0	\\x7b226e223a317d0a
6689383922792486343	8	\\x7b226e223a327d0a
6625297781394600851	0	\\x61
6625297781394600851	4	\\x62
\.
COPY statefs_frozen.nodes (id, parent, name, mode, size, mtime, ctime, atime, rewrites, expires) FROM stdin;
8958952302737436693	\N	\N	33152	2	1798897520660259973	1798897520669264601	1798897520659492473	0	2027-01-02 13:50:20.669508+00
7612501816078124836	1	settings.json	33152	12	1700000000123456789	1798897520670486875	1798897520668705536	0	\N
6689383922792486343	1	history.jsonl	33152	16	1798897520672955518	1798897520672955518	1798897520671920173	0	\N
1	0		16832	0	1798897520673989111	1798897520673989111	1798897520639531000	0	\N
6955178993416467632	1	plans	16872	0	1798897520674588105	1798897520674588105	1798897520673733610	0	\N
6625297781394600851	6955178993416467632	caf%C3%A9%20%FF.md	33188	5	1798897520681725355	1798897520681725355	1798897520674474445	0	\N
\.
COPY statefs_frozen.receipts (connection, serial, issued) FROM stdin;
4051133221822942324	10	2027-01-02 13:45:20.681915+00
\.
COPY statefs_frozen.store (version, channel) FROM stdin;
1	statefs_8e34bdd441f4433b82e0e23804b84ed5
\.
COPY statefs_frozen.writers (node, handle, expires) FROM stdin;
\.
ALTER TABLE ONLY statefs_frozen.chunks
    ADD CONSTRAINT chunks_pkey PRIMARY KEY (node, start);
ALTER TABLE ONLY statefs_frozen.nodes
    ADD CONSTRAINT nodes_parent_name_key UNIQUE (parent, name);
ALTER TABLE ONLY statefs_frozen.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY statefs_frozen.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (connection);
ALTER TABLE ONLY statefs_frozen.writers
    ADD CONSTRAINT writers_pkey PRIMARY KEY (node, handle);
CREATE INDEX orphans ON statefs_frozen.nodes USING btree (expires) WHERE (expires IS NOT NULL);
ALTER TABLE ONLY statefs_frozen.chunks
    ADD CONSTRAINT chunks_node_fkey FOREIGN KEY (node) REFERENCES statefs_frozen.nodes(id) ON DELETE CASCADE;
