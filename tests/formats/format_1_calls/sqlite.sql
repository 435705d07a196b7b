PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE repo_checkpointer (
    name TEXT NOT NULL, number INTEGER NOT NULL, mark INTEGER NOT NULL, written_at REAL NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (name, number)
);
CREATE TRIGGER repo_checkpointer_edited AFTER UPDATE OF data ON repo_checkpointer WHEN new.mark = old.mark BEGIN
    UPDATE repo_checkpointer SET mark = random() WHERE name = new.name AND number = new.number;
END;
INSERT INTO repo_checkpointer VALUES ('.gitattributes', 0, 6047425948404471468, 1798514889.3020196, CAST('* text=auto eol=lf
*.jsonl merge=text
**/artifacts/* -text
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.gitignore', 0, 2606974834986712384, 1798514889.3014195, CAST('# Patterns of the enclosing project, such as *.jsonl or build/, must not hide a thread.
!*/
!*.json
!*.jsonl
!*.txt
!*.bin
/.local/
.*.tmp
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/keys/8c73f75d33b6d97ccbf2f8434db7a172.jsonl', 1, 1328107514316309610, 1798514889.6450467, CAST('{"kind":"call","id":"8c73f75d33b6d97ccbf2f8434db7a172","tool":"refund","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","business_key":"order-17","keys":["8c73f75d33b6d97ccbf2f8434db7a172"],"thread_id":"business-key","checkpoint":"1f20337d-eb37-6dbf-8000-f1d6555becc2","started_at":"2026-12-29T03:28:09.639+00:00","attempt":1,"at":"2026-12-29T03:28:09.639+00:00","event":1,"sum":"8c1487c3d22565ef"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/keys/8c73f75d33b6d97ccbf2f8434db7a172.jsonl', 2, 1416721705317956782, 1798514889.6570075, CAST('{"kind":"call","id":"8c73f75d33b6d97ccbf2f8434db7a172","tool":"refund","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","business_key":"order-17","keys":["8c73f75d33b6d97ccbf2f8434db7a172"],"thread_id":"business-key","checkpoint":"1f20337d-eb37-6dbf-8000-f1d6555becc2","started_at":"2026-12-29T03:28:09.639+00:00","attempt":1,"at":"2026-12-29T03:28:09.656+00:00","event":2,"result":"receipt 1 for order-17","sum":"9e969569778cc191"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/keys/a280a8d6d288a78cbe97f27e83f7b5e5.jsonl', 1, 2143936874804706924, 1798514890.0581439, CAST('{"kind":"call","id":"a280a8d6d288a78cbe97f27e83f7b5e5","tool":"statement","status":"started","args":{"order":"order-18"},"args_hash":"77133368a5984dfb","business_key":"order-18","keys":["a280a8d6d288a78cbe97f27e83f7b5e5"],"started_at":"2026-12-29T03:28:10.057+00:00","attempt":1,"at":"2026-12-29T03:28:10.057+00:00","event":1,"sum":"560fc30b95b8cfd4"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/keys/a280a8d6d288a78cbe97f27e83f7b5e5.jsonl', 2, 8058036638805939363, 1798514890.0689135, CAST('{"kind":"call","id":"a280a8d6d288a78cbe97f27e83f7b5e5","tool":"statement","status":"done","args":{"order":"order-18"},"args_hash":"77133368a5984dfb","business_key":"order-18","keys":["a280a8d6d288a78cbe97f27e83f7b5e5"],"started_at":"2026-12-29T03:28:10.057+00:00","attempt":1,"at":"2026-12-29T03:28:10.062+00:00","event":2,"result":[{"$type":"artifact","name":"ce16c8d659ece6ef391361c9c3786548.txt"},{"$type":"str","parts":[{"$secret":"169ec0b23567375cbc1d"}]}],"artifacts":["ce16c8d659ece6ef391361c9c3786548.txt"],"secrets":["169ec0b23567375cbc1d"],"sum":"ce29b0cdbe1e8b50"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/keys/artifacts/ce16c8d659ece6ef391361c9c3786548.txt', 0, 8600260200604529227, 1798514890.0649014, CAST('One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/keys/secrets/169ec0b23567375cbc1d.json', 0, 2160886614914571887, 1798514890.0666602, CAST('"sk-samplesamplesamplesample"' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/agent/pending_calls.jsonl', 1, 5178810426926129487, 1798514890.1946795, CAST('{"kind":"call","id":"83176a1a5ffdd89a101137b9cfcf820a","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"agent","checkpoint":"1f20337d-f074-6995-8001-5d777cdbf56a","tool_call_id":"call_b231a1b48a6e","keys":["778cfb72b2a57d0f92b0df94cdc7f309","bb1d56c41df7df768e5a3d2a1368100a"],"scope":"e7e046334a34a9281c4a16d24f8f37d7","started_at":"2026-12-29T03:28:10.194+00:00","attempt":1,"at":"2026-12-29T03:28:10.194+00:00","event":1,"sum":"813ac691bbce51fe"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/agent/pending_calls.jsonl', 2, 2458655297246097866, 1798514890.2019336, CAST('{"kind":"call","id":"83176a1a5ffdd89a101137b9cfcf820a","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"agent","checkpoint":"1f20337d-f074-6995-8001-5d777cdbf56a","tool_call_id":"call_b231a1b48a6e","keys":["778cfb72b2a57d0f92b0df94cdc7f309","bb1d56c41df7df768e5a3d2a1368100a"],"scope":"e7e046334a34a9281c4a16d24f8f37d7","started_at":"2026-12-29T03:28:10.194+00:00","attempt":1,"at":"2026-12-29T03:28:10.201+00:00","event":2,"result":"receipt 1 for order-17","sum":"54bd4836d951a9b2"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/artifact/artifacts/ce16c8d659ece6ef391361c9c3786548.txt', 0, 7482542608900018761, 1798514889.7128987, CAST('One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/artifact/pending_calls.jsonl', 1, 2746649496483396038, 1798514889.7017622, CAST('{"kind":"call","id":"209c2eef475efe93524b966e74a01464","tool":"fetch","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"artifact","checkpoint":"1f20337d-ebc5-6ec9-8000-936df2077654","keys":["e494a1ba25645bc553b1b673a62783ee"],"scope":"3d8cc342580fb953cdfdd7506cc6d783","started_at":"2026-12-29T03:28:09.701+00:00","attempt":1,"at":"2026-12-29T03:28:09.701+00:00","event":1,"sum":"0d1fead3d64237b2"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/artifact/pending_calls.jsonl', 2, 21921919035097430, 1798514889.7151337, CAST('{"kind":"call","id":"209c2eef475efe93524b966e74a01464","tool":"fetch","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"artifact","checkpoint":"1f20337d-ebc5-6ec9-8000-936df2077654","keys":["e494a1ba25645bc553b1b673a62783ee"],"scope":"3d8cc342580fb953cdfdd7506cc6d783","started_at":"2026-12-29T03:28:09.701+00:00","attempt":1,"at":"2026-12-29T03:28:09.709+00:00","event":2,"result":{"$type":"artifact","name":"ce16c8d659ece6ef391361c9c3786548.txt"},"artifacts":["ce16c8d659ece6ef391361c9c3786548.txt"],"sum":"363641aaefbb5dfd"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/asks-first/pending_calls.jsonl', 1, 762232033413702930, 1798514889.8167176, CAST('{"kind":"call","id":"b8856c11088134375c51be63f425841a","tool":"pay_if_approved","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"asks-first","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","keys":["68248134cb3ebb9266da2959a5d645a4"],"scope":"edc083347c14905a6bb571a34a754def","started_at":"2026-12-29T03:28:09.816+00:00","attempt":1,"at":"2026-12-29T03:28:09.816+00:00","event":1,"sum":"8efd5c93729a1c8f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/asks-first/pending_calls.jsonl', 2, 5452112664016477609, 1798514889.8255951, CAST('{"kind":"call","id":"b8856c11088134375c51be63f425841a","tool":"pay_if_approved","status":"suspended","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"asks-first","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","keys":["68248134cb3ebb9266da2959a5d645a4"],"scope":"edc083347c14905a6bb571a34a754def","started_at":"2026-12-29T03:28:09.816+00:00","attempt":1,"at":"2026-12-29T03:28:09.825+00:00","event":2,"used":{"edc083347c14905a6bb571a34a754def":{"interrupts":1}},"sum":"4b84639a88db102f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/asks-first/pending_calls.jsonl', 3, 4256622806822655688, 1798514889.840727, CAST('{"kind":"call","id":"b8856c11088134375c51be63f425841a","tool":"pay_if_approved","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"asks-first","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","keys":["68248134cb3ebb9266da2959a5d645a4"],"scope":"edc083347c14905a6bb571a34a754def","started_at":"2026-12-29T03:28:09.840+00:00","attempt":2,"event":3,"used":{"edc083347c14905a6bb571a34a754def":{"interrupts":1}},"at":"2026-12-29T03:28:09.840+00:00","sum":"7dd475467ce65bec"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/asks-first/pending_calls.jsonl', 4, 7697986594924862709, 1798514889.8559046, CAST('{"kind":"call","id":"b8856c11088134375c51be63f425841a","tool":"pay_if_approved","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"asks-first","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","keys":["68248134cb3ebb9266da2959a5d645a4"],"scope":"edc083347c14905a6bb571a34a754def","started_at":"2026-12-29T03:28:09.840+00:00","attempt":2,"event":4,"used":{"edc083347c14905a6bb571a34a754def":{"interrupts":1,"answers":["approval"]}},"at":"2026-12-29T03:28:09.855+00:00","result":"paid on approval","sum":"e4bf2c25be72135f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/business-key/pending_calls.jsonl', 1, 8959519520533911534, 1798514889.6400204, CAST('{"kind":"call","id":"8c73f75d33b6d97ccbf2f8434db7a172","tool":"refund","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","business_key":"order-17","keys":["8c73f75d33b6d97ccbf2f8434db7a172"],"thread_id":"business-key","checkpoint":"1f20337d-eb37-6dbf-8000-f1d6555becc2","started_at":"2026-12-29T03:28:09.639+00:00","attempt":1,"at":"2026-12-29T03:28:09.639+00:00","event":1,"sum":"8c1487c3d22565ef"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/business-key/pending_calls.jsonl', 2, 5307378287230530632, 1798514889.6663153, CAST('{"kind":"call","id":"8c73f75d33b6d97ccbf2f8434db7a172","tool":"refund","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","business_key":"order-17","keys":["8c73f75d33b6d97ccbf2f8434db7a172"],"thread_id":"business-key","checkpoint":"1f20337d-eb37-6dbf-8000-f1d6555becc2","started_at":"2026-12-29T03:28:09.639+00:00","attempt":1,"at":"2026-12-29T03:28:09.656+00:00","event":2,"result":"receipt 1 for order-17","sum":"9e969569778cc191"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/delta/pending_calls.jsonl', 1, 2552093243571363388, 1798514889.8979127, CAST('{"kind":"call","id":"671dd9b5d2f7aa3f62b221ca52204174","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-ed9f-6790-8000-74e618d461f0","keys":["55ec82ee29836792a149894a7345a6eb"],"scope":"f5505928b5154131439f2a2b2d7f2407","started_at":"2026-12-29T03:28:09.897+00:00","attempt":1,"at":"2026-12-29T03:28:09.897+00:00","event":1,"sum":"32a596afe02d311d"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/delta/pending_calls.jsonl', 2, 5700359953127396073, 1798514889.910111, CAST('{"kind":"call","id":"671dd9b5d2f7aa3f62b221ca52204174","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-ed9f-6790-8000-74e618d461f0","keys":["55ec82ee29836792a149894a7345a6eb"],"scope":"f5505928b5154131439f2a2b2d7f2407","started_at":"2026-12-29T03:28:09.897+00:00","attempt":1,"at":"2026-12-29T03:28:09.909+00:00","event":2,"result":"receipt 1 for order-17","sum":"eb6a2dbb258837ea"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/delta/pending_calls.jsonl', 3, 1629827806762823728, 1798514889.9775374, CAST('{"kind":"call","id":"5bf0d18c8c0d7dfd2ee575c23188f0e3","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-ee6e-681c-8003-a6d3849f5fad","keys":["ff6f1ddfa0ef3a03942846ae39ece6e0"],"scope":"21413abfd7c0fca215eac326a167046d","started_at":"2026-12-29T03:28:09.977+00:00","attempt":1,"at":"2026-12-29T03:28:09.977+00:00","event":1,"sum":"6a1c67ccd5e0e650"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/delta/pending_calls.jsonl', 4, 4621244724856639161, 1798514889.981463, CAST('{"kind":"call","id":"5bf0d18c8c0d7dfd2ee575c23188f0e3","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-ee6e-681c-8003-a6d3849f5fad","keys":["ff6f1ddfa0ef3a03942846ae39ece6e0"],"scope":"21413abfd7c0fca215eac326a167046d","started_at":"2026-12-29T03:28:09.977+00:00","attempt":1,"at":"2026-12-29T03:28:09.981+00:00","event":2,"result":"receipt 2 for order-17","sum":"2068396b0053e205"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/delta/pending_calls.jsonl', 5, 9103554243926258330, 1798514890.0364528, CAST('{"kind":"call","id":"5e2375f18057ce80a6cdbad62ea6e4d9","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-eee8-6fba-8006-5542292269e1","keys":["7f741d75f009303f81260baf1532dbc6"],"scope":"f97aec751d7c32e129cf6e2387b01590","started_at":"2026-12-29T03:28:10.036+00:00","attempt":1,"at":"2026-12-29T03:28:10.036+00:00","event":1,"sum":"a85064d9cee52ccd"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/delta/pending_calls.jsonl', 6, 2007360889954570531, 1798514890.0402565, CAST('{"kind":"call","id":"5e2375f18057ce80a6cdbad62ea6e4d9","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-eee8-6fba-8006-5542292269e1","keys":["7f741d75f009303f81260baf1532dbc6"],"scope":"f97aec751d7c32e129cf6e2387b01590","started_at":"2026-12-29T03:28:10.036+00:00","attempt":1,"at":"2026-12-29T03:28:10.040+00:00","event":2,"result":"receipt 3 for order-17","sum":"5aa6978aaaf00354"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/encrypted/pending_calls.jsonl', 1, 3925247333416827624, 1798514890.4756088, CAST('{"kind":"call","id":"1ae90222eacc5fe19ffbb3706cf9f9d0","tool":"pay","status":"started","args":{"$type":"opaque","format":"msgpack+aes","data":{"$type":"bytes","base64":"N9vt5/8OYLnCBIEumrX2rsDqFokEOEKvGYlZr4uXHkhQPJbefhLfnaasmbzLK04J"}},"args_hash":"d21a4f2718a3e960","thread_id":"encrypted","checkpoint":"1f20337d-f2f9-663c-8000-55b612b91b6d","keys":["a0773fd70f3dd0559d509bbcf3b54b63"],"scope":"8dfcdb86d1e570a69176e631e65aaacd","started_at":"2026-12-29T03:28:10.475+00:00","attempt":1,"at":"2026-12-29T03:28:10.475+00:00","event":1,"sum":"1ed5595e7ffded5d"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/encrypted/pending_calls.jsonl', 2, 6157542964077256847, 1798514890.484139, CAST('{"kind":"call","id":"1ae90222eacc5fe19ffbb3706cf9f9d0","tool":"pay","status":"done","args":{"$type":"opaque","format":"msgpack+aes","data":{"$type":"bytes","base64":"N9vt5/8OYLnCBIEumrX2rsDqFokEOEKvGYlZr4uXHkhQPJbefhLfnaasmbzLK04J"}},"args_hash":"d21a4f2718a3e960","thread_id":"encrypted","checkpoint":"1f20337d-f2f9-663c-8000-55b612b91b6d","keys":["a0773fd70f3dd0559d509bbcf3b54b63"],"scope":"8dfcdb86d1e570a69176e631e65aaacd","started_at":"2026-12-29T03:28:10.475+00:00","attempt":1,"at":"2026-12-29T03:28:10.483+00:00","event":2,"result":{"$type":"opaque","format":"msgpack+aes","data":{"$type":"bytes","base64":"CHneLQqWEDTDxC+4kQd0D+wy5iki0Zllngxyxj70n+EL884E9HCJmJTjWZxFPoOqa/NXgII9hw=="}},"sum":"5837111b5d8d77d1"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/failed-after-call/pending_calls.jsonl', 1, 996970619327351183, 1798514890.1119528, CAST('{"kind":"call","id":"0344b94af4440825b2bbad7e7ea177a1","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"failed-after-call","checkpoint":"1f20337d-efaa-6787-8000-c435ed6027f7","keys":["7db063320d0c811b7e78fb4418b504b5"],"scope":"c192cd4c12a403daf4c72c814a125b26","started_at":"2026-12-29T03:28:10.111+00:00","attempt":1,"at":"2026-12-29T03:28:10.111+00:00","event":1,"sum":"6ea6cfd71fb667b2"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/failed-after-call/pending_calls.jsonl', 2, 8908821432094886957, 1798514890.1179116, CAST('{"kind":"call","id":"0344b94af4440825b2bbad7e7ea177a1","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"failed-after-call","checkpoint":"1f20337d-efaa-6787-8000-c435ed6027f7","keys":["7db063320d0c811b7e78fb4418b504b5"],"scope":"c192cd4c12a403daf4c72c814a125b26","started_at":"2026-12-29T03:28:10.111+00:00","attempt":1,"at":"2026-12-29T03:28:10.117+00:00","event":2,"result":"receipt 1 for order-17","sum":"a4ebbe3d52938044"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/fan-out/pending_calls.jsonl', 1, 2919241036886109948, 1798514889.5079424, CAST('{"kind":"call","id":"ad5c1e09b3451c0a71642ee855163f31","tool":"pay","status":"started","args":{"order":"a"},"args_hash":"4271d8889b3334aa","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["d707310cd5ba848d107cdea7557e03d4"],"scope":"03cbcc405a97a7dbbb2d52aa49dc0229","started_at":"2026-12-29T03:28:09.507+00:00","attempt":1,"at":"2026-12-29T03:28:09.507+00:00","event":1,"sum":"2e9979abe8312a8f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/fan-out/pending_calls.jsonl', 2, 5382825740413763225, 1798514889.5157652, CAST('{"kind":"call","id":"ad5c1e09b3451c0a71642ee855163f31","tool":"pay","status":"done","args":{"order":"a"},"args_hash":"4271d8889b3334aa","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["d707310cd5ba848d107cdea7557e03d4"],"scope":"03cbcc405a97a7dbbb2d52aa49dc0229","started_at":"2026-12-29T03:28:09.507+00:00","attempt":1,"at":"2026-12-29T03:28:09.515+00:00","event":2,"result":"receipt 1 for a","sum":"35a04ac1674d5dfc"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/fan-out/pending_calls.jsonl', 3, 5252868279985345360, 1798514889.524105, CAST('{"kind":"call","id":"5eaec6c1ea5d79fefa58d03283716174","tool":"pay","status":"started","args":{"order":"a"},"args_hash":"4271d8889b3334aa","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["3a48fa6ae1b7539f5569a9ed46056c93"],"scope":"f08a369f2ee4d33f1de0367e7abfff30","started_at":"2026-12-29T03:28:09.523+00:00","attempt":1,"at":"2026-12-29T03:28:09.523+00:00","event":1,"sum":"0896f482af37af04"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/fan-out/pending_calls.jsonl', 4, 5450326160281779342, 1798514889.529485, CAST('{"kind":"call","id":"5eaec6c1ea5d79fefa58d03283716174","tool":"pay","status":"done","args":{"order":"a"},"args_hash":"4271d8889b3334aa","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["3a48fa6ae1b7539f5569a9ed46056c93"],"scope":"f08a369f2ee4d33f1de0367e7abfff30","started_at":"2026-12-29T03:28:09.523+00:00","attempt":1,"at":"2026-12-29T03:28:09.529+00:00","event":2,"result":"receipt 2 for a","sum":"d68b9a4d9de40eb8"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/fan-out/pending_calls.jsonl', 5, 4638920069305018432, 1798514889.53842, CAST('{"kind":"call","id":"7aa917035428845289724816d8cefc56","tool":"pay","status":"started","args":{"order":"b"},"args_hash":"e724c76c31e14a44","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["8c7155c180fba014a59cc14a0319e0ee"],"scope":"976b20fc9b1a8252ad0b2288f602a3db","started_at":"2026-12-29T03:28:09.538+00:00","attempt":1,"at":"2026-12-29T03:28:09.538+00:00","event":1,"sum":"3a26648c65391708"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/fan-out/pending_calls.jsonl', 6, 5890214208077924211, 1798514889.5454717, CAST('{"kind":"call","id":"7aa917035428845289724816d8cefc56","tool":"pay","status":"done","args":{"order":"b"},"args_hash":"e724c76c31e14a44","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["8c7155c180fba014a59cc14a0319e0ee"],"scope":"976b20fc9b1a8252ad0b2288f602a3db","started_at":"2026-12-29T03:28:09.538+00:00","attempt":1,"at":"2026-12-29T03:28:09.545+00:00","event":2,"result":"receipt 3 for b","sum":"e776b8f4565e2a99"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/in-doubt/pending_calls.jsonl', 1, 2583984123616898945, 1798514890.2949884, CAST('{"kind":"call","id":"6184706165e47afdc0e9f32557c66373","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"in-doubt","checkpoint":"1f20337d-f17e-68fd-8000-78fea3b641ec","keys":["24a7fa12463522e14f38b2392bd7e84d"],"scope":"14ee9dc962a23bace0053d0e36cf9fd0","started_at":"2026-12-29T03:28:10.294+00:00","attempt":1,"at":"2026-12-29T03:28:10.294+00:00","event":1,"sum":"6b6b30f41b44b101"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/in-doubt/pending_calls.jsonl', 2, 4671437665279894586, 1798514890.2976835, CAST('{"kind":"call","id":"6184706165e47afdc0e9f32557c66373","tool":"pay","status":"in_doubt","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"in-doubt","checkpoint":"1f20337d-f17e-68fd-8000-78fea3b641ec","keys":["24a7fa12463522e14f38b2392bd7e84d"],"scope":"14ee9dc962a23bace0053d0e36cf9fd0","started_at":"2026-12-29T03:28:10.294+00:00","attempt":1,"at":"2026-12-29T03:28:10.297+00:00","event":2,"error":"TimeoutError(''no answer'')","sum":"1287052938393c0a"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/killed-after-call/pending_calls.jsonl', 1, 6211522454448378154, 1798514893.9012156, CAST('{"kind":"call","id":"d2b3130cd01d05a07f237793ac0292d3","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"killed-after-call","checkpoint":"1f20337e-13b1-611f-8000-d1d3b8c3ee7f","keys":["f82866b23472a8d56f9c44058da663fe"],"scope":"8eefba38bf7770aba9e1298474f7b211","started_at":"2026-12-29T03:28:13.899+00:00","attempt":1,"at":"2026-12-29T03:28:13.899+00:00","event":1,"sum":"52d2642fbc830081"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/killed-after-call/pending_calls.jsonl', 2, 1186444532215939222, 1798514893.9097552, CAST('{"kind":"call","id":"d2b3130cd01d05a07f237793ac0292d3","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"killed-after-call","checkpoint":"1f20337e-13b1-611f-8000-d1d3b8c3ee7f","keys":["f82866b23472a8d56f9c44058da663fe"],"scope":"8eefba38bf7770aba9e1298474f7b211","started_at":"2026-12-29T03:28:13.899+00:00","attempt":1,"at":"2026-12-29T03:28:13.909+00:00","event":2,"result":"receipt 1 for order-17","sum":"0afe608e82ef26f5"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/killed-in-call/pending_calls.jsonl', 1, 4486422897993641983, 1798514896.3467693, CAST('{"kind":"call","id":"93d3cda96358914b30794b1c5ab89908","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"killed-in-call","checkpoint":"1f20337e-2b2f-6190-8000-13fcd80bd9c8","keys":["59c96654ef56b466dbfcf646699d0dee"],"scope":"646b3080c5d8ba0b811d215ba724251b","started_at":"2026-12-29T03:28:16.345+00:00","attempt":1,"at":"2026-12-29T03:28:16.345+00:00","event":1,"sum":"d813b675b12d8bda"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/node/pending_calls.jsonl', 1, 5182245838127875152, 1798514889.3192296, CAST('{"kind":"call","id":"9c002cd3144abecae13bb1ffa2b7b8f4","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"node","checkpoint":"1f20337d-e7ff-6d46-8000-d9b99ddefa20","keys":["0058bf6dfeeb204a269ea94fe28b90bc"],"scope":"9cbcdef90a9ec13479a0c460f599af20","started_at":"2026-12-29T03:28:09.319+00:00","attempt":1,"at":"2026-12-29T03:28:09.319+00:00","event":1,"sum":"37a26e80204f95d7"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/node/pending_calls.jsonl', 2, 754804357139229038, 1798514889.3233232, CAST('{"kind":"call","id":"9c002cd3144abecae13bb1ffa2b7b8f4","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"node","checkpoint":"1f20337d-e7ff-6d46-8000-d9b99ddefa20","keys":["0058bf6dfeeb204a269ea94fe28b90bc"],"scope":"9cbcdef90a9ec13479a0c460f599af20","started_at":"2026-12-29T03:28:09.319+00:00","attempt":1,"at":"2026-12-29T03:28:09.323+00:00","event":2,"result":"receipt 1 for order-17","sum":"97619e1985cb0b60"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/private/pending_calls.jsonl', 1, 4182890287940549039, 1798514890.4103258, CAST('{"kind":"call","id":"67e0c5848fdbba5965f8b3a1e1a901ed","tool":"fetch","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"private","checkpoint":"1f20337d-f298-6b2f-8000-20884a23c586","keys":["88c2600eb83a422f1bcc778c3123e10d"],"scope":"77aa92a7265d7d9dd5d7c36e8bcf8306","started_at":"2026-12-29T03:28:10.410+00:00","attempt":1,"at":"2026-12-29T03:28:10.410+00:00","event":1,"sum":"837f0edc312f60d6"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/private/pending_calls.jsonl', 2, 827529800367807605, 1798514890.412299, CAST('{"kind":"call","id":"67e0c5848fdbba5965f8b3a1e1a901ed","tool":"fetch","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"private","checkpoint":"1f20337d-f298-6b2f-8000-20884a23c586","keys":["88c2600eb83a422f1bcc778c3123e10d"],"scope":"77aa92a7265d7d9dd5d7c36e8bcf8306","started_at":"2026-12-29T03:28:10.410+00:00","attempt":1,"at":"2026-12-29T03:28:10.411+00:00","event":2,"result":{"private":{"$type":"str","parts":[{"$secret":"c26ed2fde37c55168835"}]}},"private":["result"],"secrets":["c26ed2fde37c55168835"],"sum":"db749c5f6757c0c4"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/private/secrets/c26ed2fde37c55168835.json', 0, 1278001326219425502, 1798514890.4117, CAST('"{\"card\":\"4242\"}"' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/refused/pending_calls.jsonl', 1, 1877760249882524817, 1798514890.2435071, CAST('{"kind":"call","id":"f132d46e1718ba05ef816ec4995c45ab","tool":"pay_or_retry","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"refused","checkpoint":"1f20337d-f0f1-69d8-8000-92d789c28986","keys":["16d876633dfd927d65aaa54ec96d43c5"],"scope":"2a7e5b31dc7079867b7ef89922a13793","started_at":"2026-12-29T03:28:10.243+00:00","attempt":1,"at":"2026-12-29T03:28:10.243+00:00","event":1,"sum":"4d234b0befe15925"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/refused/pending_calls.jsonl', 2, 1770365395492857432, 1798514890.255963, CAST('{"kind":"call","id":"f132d46e1718ba05ef816ec4995c45ab","tool":"pay_or_retry","status":"failed","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"refused","checkpoint":"1f20337d-f0f1-69d8-8000-92d789c28986","keys":["16d876633dfd927d65aaa54ec96d43c5"],"scope":"2a7e5b31dc7079867b7ef89922a13793","started_at":"2026-12-29T03:28:10.243+00:00","attempt":1,"at":"2026-12-29T03:28:10.255+00:00","event":2,"error":"ConnectionRefusedError(''closed'')","sum":"50f0120218c092c5"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/secret/pending_calls.jsonl', 1, 4303790997081462090, 1798514889.7564566, CAST('{"kind":"call","id":"ec58a007c363699e8b03b9bff11009ca","tool":"fetch","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"secret","checkpoint":"1f20337d-ec44-6048-8000-2633d1f14625","keys":["b553ba7dfb4a4816435ed2bae9660bb1"],"scope":"90097679957e97ff1e1872a4d617c287","started_at":"2026-12-29T03:28:09.756+00:00","attempt":1,"at":"2026-12-29T03:28:09.756+00:00","event":1,"sum":"459fc272bb2afe4d"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/secret/pending_calls.jsonl', 2, 5689124891371504483, 1798514889.767663, CAST('{"kind":"call","id":"ec58a007c363699e8b03b9bff11009ca","tool":"fetch","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"secret","checkpoint":"1f20337d-ec44-6048-8000-2633d1f14625","keys":["b553ba7dfb4a4816435ed2bae9660bb1"],"scope":"90097679957e97ff1e1872a4d617c287","started_at":"2026-12-29T03:28:09.756+00:00","attempt":1,"at":"2026-12-29T03:28:09.766+00:00","event":2,"result":{"$type":"str","parts":["Use ",{"$secret":"03d9bface93f9995c087"}]},"secrets":["03d9bface93f9995c087"],"sum":"9f0ca3b820eb48ad"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/secret/secrets/03d9bface93f9995c087.json', 0, 5488523895917432707, 1798514889.7667937, CAST('"sk-samplesamplesamplesample"' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/settled/pending_calls.jsonl', 1, 2617272295513216384, 1798514890.3397856, CAST('{"kind":"call","id":"ab03b2543d940ea243475765b4746447","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"settled","checkpoint":"1f20337d-f1e9-6773-8000-f227532adb93","keys":["38782320fe60cb58c3bca3ffa35c60b3"],"scope":"3e18e063db2a31ca47a05d0dea244e8d","started_at":"2026-12-29T03:28:10.339+00:00","attempt":1,"at":"2026-12-29T03:28:10.339+00:00","event":1,"sum":"f2a8cd71122f5557"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/settled/pending_calls.jsonl', 2, 3099297999231194626, 1798514890.3416374, CAST('{"kind":"call","id":"ab03b2543d940ea243475765b4746447","tool":"pay","status":"in_doubt","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"settled","checkpoint":"1f20337d-f1e9-6773-8000-f227532adb93","keys":["38782320fe60cb58c3bca3ffa35c60b3"],"scope":"3e18e063db2a31ca47a05d0dea244e8d","started_at":"2026-12-29T03:28:10.339+00:00","attempt":1,"at":"2026-12-29T03:28:10.341+00:00","event":2,"error":"TimeoutError(''no answer'')","sum":"66e95b09046bcb68"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/settled/pending_calls.jsonl', 3, 5718057208793415350, 1798514890.364436, CAST('{"kind":"call","id":"ab03b2543d940ea243475765b4746447","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"settled","checkpoint":"1f20337d-f1e9-6773-8000-f227532adb93","keys":["38782320fe60cb58c3bca3ffa35c60b3"],"scope":"3e18e063db2a31ca47a05d0dea244e8d","started_at":"2026-12-29T03:28:10.339+00:00","attempt":1,"at":"2026-12-29T03:28:10.364+00:00","event":3,"error":"TimeoutError(''no answer'')","result":"receipt from the bank","unclaimed":true,"settled_by":"support desk","sum":"78fa36b05b3e4af9"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/subgraph/pending_calls.jsonl', 1, 7094730918819029431, 1798514889.4301379, CAST('{"kind":"call","id":"77ce446814f791a7927204fb11006453","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"subgraph","checkpoint":"1f20337d-e93b-697c-8000-83ab727e74e2","ns":"inner:e9a29296-b575-c2b5-59bb-b10c1f1c736f","parents":{"":"1f20337d-e91e-6114-8000-dba6ef6d2071"},"keys":["7ee6cfa3c120fd0b306a5719a884cc3a"],"scope":"14f475d33162d0f4aa6ec7ef1c9e9c3f","started_at":"2026-12-29T03:28:09.429+00:00","attempt":1,"at":"2026-12-29T03:28:09.429+00:00","event":1,"sum":"69ac96a48d550199"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/subgraph/pending_calls.jsonl', 2, 5062003521761408716, 1798514889.4341624, CAST('{"kind":"call","id":"77ce446814f791a7927204fb11006453","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"subgraph","checkpoint":"1f20337d-e93b-697c-8000-83ab727e74e2","ns":"inner:e9a29296-b575-c2b5-59bb-b10c1f1c736f","parents":{"":"1f20337d-e91e-6114-8000-dba6ef6d2071"},"keys":["7ee6cfa3c120fd0b306a5719a884cc3a"],"scope":"14f475d33162d0f4aa6ec7ef1c9e9c3f","started_at":"2026-12-29T03:28:09.429+00:00","attempt":1,"at":"2026-12-29T03:28:09.433+00:00","event":2,"result":"receipt 1 for order-17","sum":"513b7514e996c45a"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/twice/pending_calls.jsonl', 1, 4940921988391388251, 1798514889.3593698, CAST('{"kind":"call","id":"3da1d5bd2da3d2d0ea845ff85af86497","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"twice","checkpoint":"1f20337d-e887-619d-8000-27993b63b9a4","keys":["ae7a9ea22b25e3ce30b3eae9f7c38224"],"scope":"d5a630c502a3520fd07a07f5123c7986","started_at":"2026-12-29T03:28:09.359+00:00","attempt":1,"at":"2026-12-29T03:28:09.359+00:00","event":1,"sum":"7007a1698794855a"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/twice/pending_calls.jsonl', 2, 5048035485576200618, 1798514889.3613281, CAST('{"kind":"call","id":"3da1d5bd2da3d2d0ea845ff85af86497","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"twice","checkpoint":"1f20337d-e887-619d-8000-27993b63b9a4","keys":["ae7a9ea22b25e3ce30b3eae9f7c38224"],"scope":"d5a630c502a3520fd07a07f5123c7986","started_at":"2026-12-29T03:28:09.359+00:00","attempt":1,"at":"2026-12-29T03:28:09.361+00:00","event":2,"result":"receipt 1 for order-17","sum":"fe10469505237bfe"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/twice/pending_calls.jsonl', 3, 7191577494824389162, 1798514889.3678784, CAST('{"kind":"call","id":"267e625bc684f0aea58f983f324521a2","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"twice","checkpoint":"1f20337d-e887-619d-8000-27993b63b9a4","keys":["2ede086166fa5b31ac924e7280ef8271"],"scope":"d5a630c502a3520fd07a07f5123c7986","started_at":"2026-12-29T03:28:09.367+00:00","attempt":1,"at":"2026-12-29T03:28:09.367+00:00","event":1,"sum":"67439d7fd8b4eb2b"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/twice/pending_calls.jsonl', 4, 2107278447925814117, 1798514889.3702185, CAST('{"kind":"call","id":"267e625bc684f0aea58f983f324521a2","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"twice","checkpoint":"1f20337d-e887-619d-8000-27993b63b9a4","keys":["2ede086166fa5b31ac924e7280ef8271"],"scope":"d5a630c502a3520fd07a07f5123c7986","started_at":"2026-12-29T03:28:09.367+00:00","attempt":1,"at":"2026-12-29T03:28:09.370+00:00","event":2,"result":"receipt 2 for order-17","sum":"4cfe878efaebafbc"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/workflow/pending_calls.jsonl', 1, 2774925826847245298, 1798514889.5984578, CAST('{"kind":"call","id":"ec3057df14259c29c6119d753787cdf7","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"workflow","checkpoint":"1f20337d-eacf-6d8d-bfff-22f69c572677","keys":["2558a3c10e76ef9ae067fe1ba1442f8b"],"scope":"cdac0c41c4c63dea0781e6386c0b437d","started_at":"2026-12-29T03:28:09.598+00:00","attempt":1,"at":"2026-12-29T03:28:09.598+00:00","event":1,"sum":"57fa83bf00e47a33"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('.local/threads/workflow/pending_calls.jsonl', 2, 8844125197890296712, 1798514889.6054704, CAST('{"kind":"call","id":"ec3057df14259c29c6119d753787cdf7","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"workflow","checkpoint":"1f20337d-eacf-6d8d-bfff-22f69c572677","keys":["2558a3c10e76ef9ae067fe1ba1442f8b"],"scope":"cdac0c41c4c63dea0781e6386c0b437d","started_at":"2026-12-29T03:28:09.598+00:00","attempt":1,"at":"2026-12-29T03:28:09.605+00:00","event":2,"result":"receipt 1 for order-17","sum":"ccdf360a2c53e662"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('README.md', 0, 2295816616352720407, 1798514889.3050246, CAST('# Checkpoints

This folder holds the runs of LangGraph graphs. `repo_checkpointer` writes it.

- `threads/<name>/state.json`: where a thread stands. You may edit its `"values"`.
- `threads/<name>/state.events.jsonl`: its whole history. Do not edit it.
- `threads/<name>/pending_calls.jsonl` and `keys/`: side effects that must not happen twice.
- `.local/`: secrets, locks and caches. It is never committed. Commit all the rest.

Run `repo-checkpointer threads` to look around, and `repo-checkpointer verify` to check it all.
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('documents/agent_state.events.jsonl', 1, 39940188938258312, 1798514890.5231392, CAST('{"version":1,"kind":"change","at":"2026-12-29T03:28:10.520+00:00","actor":"agent","reason":"","patch":[{"op":"replace","path":"","value":{"schema_version":1,"active_task_id":null,"touched_files":[],"assumptions":[],"blockers":[],"next_action":"Pay"}}],"schema_version":1,"base":"74234e98afe7498f","digest":"4cccb7059bcd066d","sum":"fbb2442d4795791e"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('documents/agent_state.events.jsonl', 2, 8829351804468431604, 1798514890.525559, CAST('{"version":2,"kind":"change","at":"2026-12-29T03:28:10.524+00:00","actor":"agent","reason":"","patch":[{"op":"replace","path":"/next_action","value":"Review"}],"schema_version":1,"base":"4cccb7059bcd066d","digest":"b583f3091eb13a88","sum":"644dcbbbd5de3791"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('documents/agent_state.json', 0, 207573234762481173, 1798514890.5262222, CAST('{
  "schema_version": 1,
  "active_task_id": null,
  "touched_files": [],
  "assumptions": [],
  "blockers": [],
  "next_action": "Review"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('documents/agent_state.v1.schema.json', 0, 8868267801399936571, 1798514890.513506, CAST('{
  "$schema": "https://json-schema.org/draft/2020-12/schema",
  "title": "Agent state",
  "description": "Where the work stands, for whoever takes it up next.",
  "type": "object",
  "required": [
    "schema_version",
    "active_task_id",
    "touched_files",
    "next_action"
  ],
  "properties": {
    "schema_version": {
      "description": "The version of this document''s shape.",
      "const": 1
    },
    "active_task_id": {
      "description": "The task being worked on, such as T-001. Null or empty if there is none.",
      "type": [
        "string",
        "null"
      ],
      "pattern": "^(T-[0-9]{3,})?$",
      "not": {
        "type": "string",
        "pattern": "\\n"
      }
    },
    "touched_files": {
      "description": "The files changed so far.",
      "type": "array",
      "items": {
        "type": "string"
      }
    },
    "assumptions": {
      "description": "What was taken for granted.",
      "type": "array",
      "items": {
        "type": "string"
      }
    },
    "blockers": {
      "description": "What stands in the way.",
      "type": "array",
      "items": {
        "type": "string"
      }
    },
    "next_action": {
      "description": "What to do next.",
      "type": "string"
    }
  },
  "additionalProperties": false,
  "default": {
    "schema_version": 1,
    "active_task_id": null,
    "touched_files": [],
    "assumptions": [],
    "blockers": [],
    "next_action": ""
  }
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('keys/8c73f75d33b6d97ccbf2f8434db7a172.jsonl', 1, 5299163424581267262, 1798514889.6513681, CAST('{"kind":"call","id":"8c73f75d33b6d97ccbf2f8434db7a172","tool":"refund","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","business_key":"order-17","keys":["8c73f75d33b6d97ccbf2f8434db7a172"],"thread_id":"business-key","checkpoint":"1f20337d-eb37-6dbf-8000-f1d6555becc2","started_at":"2026-12-29T03:28:09.639+00:00","attempt":1,"at":"2026-12-29T03:28:09.639+00:00","event":1,"sum":"8c1487c3d22565ef"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('keys/8c73f75d33b6d97ccbf2f8434db7a172.jsonl', 2, 5117603513278969258, 1798514889.6628926, CAST('{"kind":"call","id":"8c73f75d33b6d97ccbf2f8434db7a172","tool":"refund","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","business_key":"order-17","keys":["8c73f75d33b6d97ccbf2f8434db7a172"],"thread_id":"business-key","checkpoint":"1f20337d-eb37-6dbf-8000-f1d6555becc2","started_at":"2026-12-29T03:28:09.639+00:00","attempt":1,"at":"2026-12-29T03:28:09.656+00:00","event":2,"result":"receipt 1 for order-17","sum":"9e969569778cc191"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('keys/a280a8d6d288a78cbe97f27e83f7b5e5.jsonl', 1, 8444973305842924066, 1798514890.0606399, CAST('{"kind":"call","id":"a280a8d6d288a78cbe97f27e83f7b5e5","tool":"statement","status":"started","args":{"order":"order-18"},"args_hash":"77133368a5984dfb","business_key":"order-18","keys":["a280a8d6d288a78cbe97f27e83f7b5e5"],"started_at":"2026-12-29T03:28:10.057+00:00","attempt":1,"at":"2026-12-29T03:28:10.057+00:00","event":1,"sum":"560fc30b95b8cfd4"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('keys/a280a8d6d288a78cbe97f27e83f7b5e5.jsonl', 2, 2297193966709075115, 1798514890.0735064, CAST('{"kind":"call","id":"a280a8d6d288a78cbe97f27e83f7b5e5","tool":"statement","status":"done","args":{"order":"order-18"},"args_hash":"77133368a5984dfb","business_key":"order-18","keys":["a280a8d6d288a78cbe97f27e83f7b5e5"],"started_at":"2026-12-29T03:28:10.057+00:00","attempt":1,"at":"2026-12-29T03:28:10.062+00:00","event":2,"result":[{"$type":"artifact","name":"ce16c8d659ece6ef391361c9c3786548.txt"},{"$type":"str","parts":[{"$secret":"169ec0b23567375cbc1d"}]}],"artifacts":["ce16c8d659ece6ef391361c9c3786548.txt"],"secrets":["169ec0b23567375cbc1d"],"sum":"ce29b0cdbe1e8b50"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('keys/artifacts/ce16c8d659ece6ef391361c9c3786548.txt', 0, 5949455247210813638, 1798514890.0625443, CAST('One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('schemas/call.schema.json', 0, 485456842071222141, 1798514889.309957, CAST('{
  "$schema": "https://json-schema.org/draft/2020-12/schema",
  "title": "Ledger line",
  "description": "One line of pending_calls.jsonl, or of a file in keys/: the whole state of a call after one event.",
  "type": "object",
  "required": [
    "kind",
    "id",
    "tool",
    "status",
    "args",
    "started_at",
    "at",
    "attempt",
    "event",
    "keys",
    "args_hash",
    "sum"
  ],
  "properties": {
    "kind": {
      "description": "What this line records.",
      "const": "call"
    },
    "id": {
      "description": "The call''s id, and the key that it gives to a provider.",
      "type": "string",
      "pattern": "^[0-9a-f]{32}$"
    },
    "tool": {
      "description": "The guarded tool''s name.",
      "type": "string"
    },
    "status": {
      "description": "started: running if its lock is held, else in doubt. failed: nothing happened. suspended: it asked a question before acting.",
      "enum": [
        "started",
        "done",
        "failed",
        "suspended",
        "in_doubt"
      ]
    },
    "args": {
      "description": "The arguments that the model sees, by parameter name.",
      "$ref": "#/$defs/value"
    },
    "result": {
      "description": "What the tool returned.",
      "$ref": "#/$defs/value"
    },
    "error": {
      "description": "What the tool raised.",
      "$ref": "#/$defs/value"
    },
    "business_key": {
      "description": "The key that holds across threads.",
      "$ref": "#/$defs/value"
    },
    "thread_id": {
      "description": "The thread that made the call. Left out outside a graph.",
      "type": "string"
    },
    "started_at": {
      "description": "When the latest attempt started.",
      "type": "string"
    },
    "at": {
      "description": "When it happened, in ISO 8601.",
      "type": "string"
    },
    "attempt": {
      "description": "How often the tool''s body was entered.",
      "type": "integer",
      "minimum": 1
    },
    "event": {
      "description": "This line''s number among the call''s lines.",
      "type": "integer",
      "minimum": 1
    },
    "settled_by": {
      "description": "Who said whether a call in doubt happened.",
      "type": "string"
    },
    "unclaimed": {
      "description": "The call was settled as having happened, and no retry has had its result yet.",
      "const": true
    },
    "keys": {
      "description": "The hashes that a retry finds this call by.",
      "type": "array",
      "items": {
        "type": "string",
        "pattern": "^[0-9a-f]{32}$"
      }
    },
    "args_hash": {
      "description": "A hash of the arguments, secrets left out.",
      "$ref": "#/$defs/sum"
    },
    "scope": {
      "description": "A hash of the task that made the call.",
      "type": "string",
      "pattern": "^[0-9a-f]{32}$"
    },
    "checkpoint": {
      "description": "The checkpoint that the task ran on.",
      "type": "string"
    },
    "ns": {
      "description": "That checkpoint''s namespace. Left out for the root.",
      "type": "string"
    },
    "parents": {
      "description": "By namespace: the checkpoints of the graphs around that one.",
      "type": "object",
      "additionalProperties": {
        "description": "A checkpoint''s id.",
        "type": "string"
      }
    },
    "tool_call_id": {
      "description": "The model''s id for the call.",
      "$ref": "#/$defs/value"
    },
    "used": {
      "description": "By scope: what the body took from its task, which a replay takes again.",
      "type": "object",
      "additionalProperties": {
        "description": "Counts, and the answers given.",
        "type": "object",
        "properties": {
          "interrupts": {
            "description": "Questions asked.",
            "type": "integer",
            "minimum": 0
          },
          "subgraphs": {
            "description": "Subgraphs started.",
            "type": "integer",
            "minimum": 0
          },
          "tasks": {
            "description": "Tasks started.",
            "type": "integer",
            "minimum": 0
          },
          "answers": {
            "description": "The answers, in order.",
            "$ref": "#/$defs/value"
          }
        },
        "additionalProperties": false
      }
    },
    "private": {
      "description": "The fields that concern a private channel. Each refers to a secret that holds its JSON.",
      "type": "array",
      "items": {
        "enum": [
          "args",
          "result",
          "error"
        ]
      }
    },
    "artifacts": {
      "description": "The artifacts that this line refers to.",
      "type": "array",
      "items": {
        "type": "string",
        "pattern": "^[0-9a-f]{32}\\.(txt|json|bin)$"
      }
    },
    "secrets": {
      "description": "The secrets and private changes that this line refers to.",
      "type": "array",
      "items": {
        "$ref": "#/$defs/secret"
      }
    },
    "sum": {
      "description": "The checksum of this line''s bytes before ,\"sum\":.",
      "$ref": "#/$defs/sum"
    }
  },
  "additionalProperties": false,
  "$defs": {
    "value": {
      "description": "A user''s value: plain JSON, or an object tagged with \"$type\".",
      "type": [
        "object",
        "array",
        "string",
        "number",
        "boolean",
        "null"
      ]
    },
    "sum": {
      "description": "The first 16 hex digits of a SHA-256.",
      "type": "string",
      "pattern": "^[0-9a-f]{16}$"
    },
    "secret": {
      "description": "The name of a file under .local/ that git never sees.",
      "type": "string",
      "pattern": "^[0-9a-f]{20}$"
    }
  }
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('schemas/event.schema.json', 0, 4319816310061169939, 1798514889.3083427, CAST('{
  "$schema": "https://json-schema.org/draft/2020-12/schema",
  "title": "Log line",
  "description": "One line of a thread''s state.events.jsonl.",
  "type": "object",
  "required": [
    "kind"
  ],
  "properties": {
    "kind": {
      "description": "What this line records.",
      "enum": [
        "checkpoint",
        "writes",
        "thread",
        "edit",
        "void",
        "merge"
      ]
    }
  },
  "allOf": [
    {
      "if": {
        "required": [
          "kind"
        ],
        "properties": {
          "kind": {
            "const": "checkpoint"
          }
        }
      },
      "then": {
        "$ref": "#/$defs/checkpoint"
      }
    },
    {
      "if": {
        "required": [
          "kind"
        ],
        "properties": {
          "kind": {
            "const": "writes"
          }
        }
      },
      "then": {
        "$ref": "#/$defs/writes"
      }
    },
    {
      "if": {
        "required": [
          "kind"
        ],
        "properties": {
          "kind": {
            "const": "thread"
          }
        }
      },
      "then": {
        "$ref": "#/$defs/thread"
      }
    },
    {
      "if": {
        "required": [
          "kind"
        ],
        "properties": {
          "kind": {
            "const": "edit"
          }
        }
      },
      "then": {
        "$ref": "#/$defs/edit"
      }
    },
    {
      "if": {
        "required": [
          "kind"
        ],
        "properties": {
          "kind": {
            "const": "void"
          }
        }
      },
      "then": {
        "$ref": "#/$defs/void"
      }
    },
    {
      "if": {
        "required": [
          "kind"
        ],
        "properties": {
          "kind": {
            "const": "merge"
          }
        }
      },
      "then": {
        "$ref": "#/$defs/merge"
      }
    }
  ],
  "$defs": {
    "thread": {
      "description": "The first line: names the thread.",
      "type": "object",
      "required": [
        "kind",
        "thread_id",
        "sum"
      ],
      "properties": {
        "kind": {
          "description": "What this line records.",
          "const": "thread"
        },
        "thread_id": {
          "description": "The thread''s true id.",
          "type": "string"
        },
        "sum": {
          "description": "The checksum of this line''s bytes before ,\"sum\":.",
          "$ref": "#/$defs/sum"
        }
      },
      "additionalProperties": false
    },
    "checkpoint": {
      "description": "A checkpoint. A second line with the same id replaces the first, and keeps its place.",
      "type": "object",
      "required": [
        "kind",
        "id",
        "at",
        "metadata",
        "sum"
      ],
      "properties": {
        "kind": {
          "description": "What this line records.",
          "const": "checkpoint"
        },
        "id": {
          "description": "The checkpoint''s id.",
          "type": "string"
        },
        "ns": {
          "description": "The subgraph''s namespace. Left out for the root graph.",
          "type": "string"
        },
        "parent": {
          "description": "The checkpoint that it follows. Lineage only: it need not be stored.",
          "type": "string"
        },
        "at": {
          "description": "When it happened, in ISO 8601.",
          "type": "string"
        },
        "metadata": {
          "description": "LangGraph''s metadata: source, step, parents, and the caller''s own.",
          "$ref": "#/$defs/value"
        },
        "next": {
          "description": "The nodes that its channels trigger.",
          "type": "array",
          "items": {
            "type": "string"
          }
        },
        "sends": {
          "description": "The node of each pending Send, in order.",
          "type": "array",
          "items": {
            "type": "string"
          }
        },
        "transcripts": {
          "description": "The channels whose value is a transcript''s list of entries.",
          "type": "object",
          "additionalProperties": {
            "description": "Which transcript, and how far.",
            "type": "object",
            "required": [
              "id",
              "head"
            ],
            "properties": {
              "id": {
                "description": "The transcript''s id.",
                "type": "string"
              },
              "head": {
                "description": "The number of entries.",
                "type": "integer",
                "minimum": 0
              },
              "parent": {
                "description": "The transcript that it forked from.",
                "type": "string"
              },
              "fork_seq": {
                "description": "The number of entries that it shares with that one.",
                "type": "integer",
                "minimum": 0
              }
            },
            "additionalProperties": false
          }
        },
        "schema": {
          "description": "Names the user''s schema for the values: schemas/state-<this>.schema.json.",
          "$ref": "#/$defs/sum"
        },
        "state_version": {
          "description": "The version of the user''s state. Left out when it is 1.",
          "type": "integer",
          "minimum": 1
        },
        "base": {
          "description": "The earlier line that the changes apply to.",
          "$ref": "#/$defs/sum"
        },
        "uses": {
          "description": "Other earlier lines that the changes draw on.",
          "type": "array",
          "items": {
            "$ref": "#/$defs/sum"
          }
        },
        "values": {
          "$ref": "#/$defs/channel_changes"
        },
        "graph": {
          "description": "How LangGraph''s bookkeeping (v, channel_versions, versions_seen, updated_channels) differs from the base''s.",
          "$ref": "#/$defs/change"
        },
        "artifacts": {
          "description": "The artifacts that this line refers to.",
          "type": "array",
          "items": {
            "type": "string",
            "pattern": "^[0-9a-f]{32}\\.(txt|json|bin)$"
          }
        },
        "secrets": {
          "description": "The secrets and private changes that this line refers to.",
          "type": "array",
          "items": {
            "$ref": "#/$defs/secret"
          }
        },
        "sum": {
          "description": "The checksum of this line''s bytes before ,\"sum\":.",
          "$ref": "#/$defs/sum"
        }
      },
      "additionalProperties": false
    },
    "writes": {
      "description": "What one task wrote while a checkpoint was the latest. It may come before that checkpoint''s line.",
      "type": "object",
      "required": [
        "kind",
        "checkpoint",
        "task",
        "at",
        "writes",
        "sum"
      ],
      "properties": {
        "kind": {
          "description": "What this line records.",
          "const": "writes"
        },
        "checkpoint": {
          "description": "The checkpoint''s id.",
          "type": "string"
        },
        "ns": {
          "description": "The subgraph''s namespace. Left out for the root graph.",
          "type": "string"
        },
        "task": {
          "description": "The task''s id.",
          "type": "string"
        },
        "path": {
          "description": "The task''s path, which orders the writes and names the node.",
          "type": "string"
        },
        "at": {
          "description": "When it happened, in ISO 8601.",
          "type": "string"
        },
        "state_version": {
          "description": "The version of the user''s state. Left out when it is 1.",
          "type": "integer",
          "minimum": 1
        },
        "base": {
          "description": "The earlier line that the changes apply to.",
          "$ref": "#/$defs/sum"
        },
        "uses": {
          "description": "Other earlier lines that the changes draw on.",
          "type": "array",
          "items": {
            "$ref": "#/$defs/sum"
          }
        },
        "writes": {
          "description": "The writes.",
          "type": "array",
          "items": {
            "description": "One write: a value, or a change to the base''s value of the channel.",
            "type": "object",
            "required": [
              "channel"
            ],
            "properties": {
              "channel": {
                "description": "The channel written.",
                "type": "string"
              },
              "index": {
                "description": "Its number within the task, if not its place in this list. Negative ones replace earlier writes; of the others the first stays.",
                "type": "integer"
              },
              "value": {
                "$ref": "#/$defs/value"
              },
              "change": {
                "$ref": "#/$defs/change"
              }
            },
            "additionalProperties": false,
            "oneOf": [
              {
                "required": [
                  "value"
                ]
              },
              {
                "required": [
                  "change"
                ]
              }
            ]
          }
        },
        "artifacts": {
          "description": "The artifacts that this line refers to.",
          "type": "array",
          "items": {
            "type": "string",
            "pattern": "^[0-9a-f]{32}\\.(txt|json|bin)$"
          }
        },
        "secrets": {
          "description": "The secrets and private changes that this line refers to.",
          "type": "array",
          "items": {
            "$ref": "#/$defs/secret"
          }
        },
        "sum": {
          "description": "The checksum of this line''s bytes before ,\"sum\":.",
          "$ref": "#/$defs/sum"
        }
      },
      "additionalProperties": false
    },
    "edit": {
      "description": "A person changed a checkpoint''s values. The checkpoint keeps its id and its writes.",
      "type": "object",
      "required": [
        "kind",
        "checkpoint",
        "at",
        "by",
        "digest",
        "sum"
      ],
      "properties": {
        "kind": {
          "description": "What this line records.",
          "const": "edit"
        },
        "checkpoint": {
          "description": "The checkpoint''s id.",
          "type": "string"
        },
        "at": {
          "description": "When it happened, in ISO 8601.",
          "type": "string"
        },
        "by": {
          "description": "Who logged the edit.",
          "type": "string"
        },
        "digest": {
          "description": "The digest of the values as edited.",
          "$ref": "#/$defs/sum"
        },
        "state_version": {
          "description": "The version of the user''s state. Left out when it is 1.",
          "type": "integer",
          "minimum": 1
        },
        "base": {
          "description": "The earlier line that the changes apply to.",
          "$ref": "#/$defs/sum"
        },
        "uses": {
          "description": "Other earlier lines that the changes draw on.",
          "type": "array",
          "items": {
            "$ref": "#/$defs/sum"
          }
        },
        "values": {
          "$ref": "#/$defs/channel_changes"
        },
        "graph": {
          "description": "How LangGraph''s bookkeeping (v, channel_versions, versions_seen, updated_channels) differs from the base''s.",
          "$ref": "#/$defs/change"
        },
        "artifacts": {
          "description": "The artifacts that this line refers to.",
          "type": "array",
          "items": {
            "type": "string",
            "pattern": "^[0-9a-f]{32}\\.(txt|json|bin)$"
          }
        },
        "secrets": {
          "description": "The secrets and private changes that this line refers to.",
          "type": "array",
          "items": {
            "$ref": "#/$defs/secret"
          }
        },
        "sum": {
          "description": "The checksum of this line''s bytes before ,\"sum\":.",
          "$ref": "#/$defs/sum"
        }
      },
      "additionalProperties": false
    },
    "void": {
      "description": "The user''s schema refused the next checkpoint, so these tasks lose their outputs and run again.",
      "type": "object",
      "required": [
        "kind",
        "checkpoint",
        "at",
        "tasks",
        "error",
        "sum"
      ],
      "properties": {
        "kind": {
          "description": "What this line records.",
          "const": "void"
        },
        "checkpoint": {
          "description": "The checkpoint whose tasks they are.",
          "type": "string"
        },
        "at": {
          "description": "When it happened, in ISO 8601.",
          "type": "string"
        },
        "tasks": {
          "description": "The tasks'' ids.",
          "type": "array",
          "items": {
            "type": "string"
          }
        },
        "error": {
          "description": "Why it was refused.",
          "$ref": "#/$defs/value"
        },
        "artifacts": {
          "description": "The artifacts that this line refers to.",
          "type": "array",
          "items": {
            "type": "string",
            "pattern": "^[0-9a-f]{32}\\.(txt|json|bin)$"
          }
        },
        "secrets": {
          "description": "The secrets and private changes that this line refers to.",
          "type": "array",
          "items": {
            "$ref": "#/$defs/secret"
          }
        },
        "sum": {
          "description": "The checksum of this line''s bytes before ,\"sum\":.",
          "$ref": "#/$defs/sum"
        }
      },
      "additionalProperties": false
    },
    "merge": {
      "description": "Two git branches were merged, or a run that missed an edit was put behind it. The checkpoints named here move, in this order, to the end of the thread.",
      "type": "object",
      "required": [
        "kind",
        "at",
        "by",
        "kept",
        "latest",
        "sum"
      ],
      "properties": {
        "kind": {
          "description": "What this line records.",
          "const": "merge"
        },
        "at": {
          "description": "When it happened, in ISO 8601.",
          "type": "string"
        },
        "by": {
          "description": "Who merged.",
          "type": "string"
        },
        "kept": {
          "description": "The side that became the latest.",
          "enum": [
            "ours",
            "theirs",
            "edit"
          ]
        },
        "latest": {
          "description": "The checkpoints that move, ending with the chosen side''s own.",
          "type": "array",
          "items": {
            "description": "A checkpoint.",
            "type": "object",
            "required": [
              "id"
            ],
            "properties": {
              "ns": {
                "description": "The subgraph''s namespace. Left out for the root graph.",
                "type": "string"
              },
              "id": {
                "description": "Its id.",
                "type": "string"
              }
            },
            "additionalProperties": false
          }
        },
        "sum": {
          "description": "The checksum of this line''s bytes before ,\"sum\":.",
          "$ref": "#/$defs/sum"
        }
      },
      "additionalProperties": false
    },
    "channel_changes": {
      "description": "How the channels differ from the base''s. A channel that is not named is the same.",
      "type": "object",
      "properties": {
        "set": {
          "description": "Channels with a new value.",
          "type": "object",
          "additionalProperties": {
            "$ref": "#/$defs/value"
          }
        },
        "change": {
          "description": "Channels whose value is derived from an earlier one.",
          "type": "object",
          "additionalProperties": {
            "$ref": "#/$defs/change"
          }
        },
        "remove": {
          "description": "Channels that no longer have a value.",
          "type": "array",
          "items": {
            "type": "string"
          }
        }
      },
      "additionalProperties": false
    },
    "change": {
      "description": "How to make a value from an earlier one: by default, the one at the same place in the base.",
      "type": "object",
      "properties": {
        "base": {
          "description": "With \"from\": another line to look in.",
          "$ref": "#/$defs/sum"
        },
        "from": {
          "description": "Start from the value at this channel and these keys instead.",
          "type": "array",
          "items": {
            "type": "string"
          },
          "minItems": 1
        },
        "keep": {
          "description": "List or text: keep this many items or code points from the start.",
          "type": "integer",
          "minimum": 0
        },
        "add": {
          "description": "List or text: what follows the kept part.",
          "$ref": "#/$defs/value"
        },
        "items": {
          "description": "List or text: the new value, piece by piece.",
          "type": "array",
          "items": {
            "description": "One piece.",
            "type": "object",
            "properties": {
              "copy": {
                "description": "The old items or code points from the first index up to the second.",
                "type": "array",
                "items": {
                  "type": "integer",
                  "minimum": 0
                },
                "minItems": 2,
                "maxItems": 2
              },
              "add": {
                "description": "A list of new items, or new text.",
                "$ref": "#/$defs/value"
              },
              "change": {
                "description": "One item, derived.",
                "$ref": "#/$defs/change"
              },
              "at": {
                "description": "With \"change\": the old item to start from.",
                "type": "integer",
                "minimum": 0
              }
            },
            "additionalProperties": false,
            "oneOf": [
              {
                "required": [
                  "copy"
                ]
              },
              {
                "required": [
                  "add"
                ]
              },
              {
                "required": [
                  "change"
                ]
              }
            ]
          }
        },
        "set": {
          "description": "Object: keys with a new value.",
          "type": "object",
          "additionalProperties": {
            "$ref": "#/$defs/value"
          }
        },
        "change": {
          "description": "Object: keys whose value is derived.",
          "type": "object",
          "additionalProperties": {
            "$ref": "#/$defs/change"
          }
        },
        "remove": {
          "description": "Object: keys that go.",
          "type": "array",
          "items": {
            "type": "string"
          }
        },
        "order": {
          "description": "Object: the order of the keys, if new ones do not simply come last.",
          "type": "array",
          "items": {
            "description": "A key, or the keys from the first place up to the second, as they stand without \"order\".",
            "type": [
              "string",
              "array"
            ],
            "items": {
              "type": "integer",
              "minimum": 0
            },
            "minItems": 2,
            "maxItems": 2
          }
        },
        "private": {
          "description": "The whole change is in this local file, as {\"value\": ...} or {\"change\": ...}.",
          "$ref": "#/$defs/secret"
        }
      },
      "additionalProperties": false
    },
    "value": {
      "description": "A user''s value: plain JSON, or an object tagged with \"$type\".",
      "type": [
        "object",
        "array",
        "string",
        "number",
        "boolean",
        "null"
      ]
    },
    "sum": {
      "description": "The first 16 hex digits of a SHA-256.",
      "type": "string",
      "pattern": "^[0-9a-f]{16}$"
    },
    "secret": {
      "description": "The name of a file under .local/ that git never sees.",
      "type": "string",
      "pattern": "^[0-9a-f]{20}$"
    }
  }
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('schemas/snapshot.schema.json', 0, 1774374660116058302, 1798514889.3091784, CAST('{
  "$schema": "https://json-schema.org/draft/2020-12/schema",
  "title": "Snapshot",
  "description": "A thread''s state.json. Only \"values\" may be edited; the rest is rebuilt from the log.",
  "type": "object",
  "required": [
    "thread_id",
    "status",
    "step",
    "saved_at",
    "next",
    "values",
    "checkpoint",
    "digest"
  ],
  "properties": {
    "$schema": {
      "description": "Where this schema is.",
      "type": "string"
    },
    "thread_id": {
      "description": "The thread''s true id.",
      "type": "string"
    },
    "status": {
      "description": "Why the thread stands where it does.",
      "enum": [
        "done",
        "pending",
        "interrupted",
        "failed"
      ]
    },
    "step": {
      "description": "The number of the latest step.",
      "type": [
        "integer",
        "null"
      ]
    },
    "saved_at": {
      "description": "When the checkpoint was made.",
      "type": "string"
    },
    "next": {
      "description": "The nodes that run when the thread resumes.",
      "type": "array",
      "items": {
        "type": "string"
      }
    },
    "interrupts": {
      "description": "The questions that wait for an answer, as they were asked.",
      "type": "array",
      "items": {
        "description": "One question.",
        "type": "object",
        "required": [
          "node",
          "value"
        ],
        "properties": {
          "node": {
            "description": "The node that asks.",
            "type": "string"
          },
          "id": {
            "description": "The id to answer it by.",
            "type": "string"
          },
          "value": {
            "$ref": "#/$defs/value"
          }
        },
        "additionalProperties": false
      }
    },
    "error": {
      "description": "The last error.",
      "type": "object",
      "required": [
        "node",
        "message"
      ],
      "properties": {
        "node": {
          "description": "The node that failed.",
          "type": "string"
        },
        "message": {
          "$ref": "#/$defs/value"
        }
      },
      "additionalProperties": false
    },
    "values": {
      "description": "The graph''s state, by channel. Edit these, save, and resume.",
      "type": "object",
      "additionalProperties": {
        "$ref": "#/$defs/value"
      }
    },
    "delta_channels": {
      "description": "Read-only: channels whose value only their reducer can work out.",
      "type": "object",
      "additionalProperties": {
        "description": "The last full value, and the writes since.",
        "type": "object",
        "required": [
          "writes"
        ],
        "properties": {
          "seed": {
            "$ref": "#/$defs/value"
          },
          "writes": {
            "description": "Oldest first.",
            "type": "array",
            "items": {
              "$ref": "#/$defs/value"
            }
          }
        },
        "additionalProperties": false
      }
    },
    "transcripts": {
      "description": "Read-only: the messages of each transcript channel.",
      "type": "object",
      "additionalProperties": {
        "description": "Oldest first.",
        "type": "array",
        "items": {
          "$ref": "#/$defs/value"
        }
      }
    },
    "opaque": {
      "description": "Channels that only the program''s own serializer can read.",
      "type": "array",
      "items": {
        "type": "string"
      }
    },
    "private": {
      "description": "The channels whose values are kept out of git.",
      "type": "array",
      "items": {
        "type": "string"
      }
    },
    "state_version": {
      "description": "The version of the user''s state. Left out when it is 1.",
      "type": "integer",
      "minimum": 1
    },
    "checkpoint": {
      "description": "The checkpoint that this file was made from.",
      "type": "string"
    },
    "digest": {
      "description": "Digests of \"values\" and of the rest as they were written, which tell an edit from a new layout.",
      "type": "string",
      "pattern": "^[0-9a-f]{16}-[0-9a-f]{16}$"
    }
  },
  "additionalProperties": false,
  "$defs": {
    "value": {
      "description": "A user''s value: plain JSON, or an object tagged with \"$type\".",
      "type": [
        "object",
        "array",
        "string",
        "number",
        "boolean",
        "null"
      ]
    }
  }
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('schemas/store.schema.json', 0, 991707702148368576, 1798514889.307634, CAST('{
  "$schema": "https://json-schema.org/draft/2020-12/schema",
  "title": "Store",
  "description": "Marks a folder as a store, and gives the version of its format.",
  "type": "object",
  "required": [
    "schema_version"
  ],
  "properties": {
    "$schema": {
      "description": "Where this schema is.",
      "type": "string"
    },
    "schema_version": {
      "description": "The version of the format.",
      "const": 1
    }
  },
  "additionalProperties": false
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('store.json', 0, 6970173513058554065, 1798514889.291243, CAST('{
  "$schema": "schemas/store.schema.json",
  "schema_version": 1
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/pending_calls.jsonl', 1, 1354253624302084553, 1798514890.1974192, CAST('{"kind":"call","id":"83176a1a5ffdd89a101137b9cfcf820a","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"agent","checkpoint":"1f20337d-f074-6995-8001-5d777cdbf56a","tool_call_id":"call_b231a1b48a6e","keys":["778cfb72b2a57d0f92b0df94cdc7f309","bb1d56c41df7df768e5a3d2a1368100a"],"scope":"e7e046334a34a9281c4a16d24f8f37d7","started_at":"2026-12-29T03:28:10.194+00:00","attempt":1,"at":"2026-12-29T03:28:10.194+00:00","event":1,"sum":"813ac691bbce51fe"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/pending_calls.jsonl', 2, 5810889396641960144, 1798514890.2026937, CAST('{"kind":"call","id":"83176a1a5ffdd89a101137b9cfcf820a","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"agent","checkpoint":"1f20337d-f074-6995-8001-5d777cdbf56a","tool_call_id":"call_b231a1b48a6e","keys":["778cfb72b2a57d0f92b0df94cdc7f309","bb1d56c41df7df768e5a3d2a1368100a"],"scope":"e7e046334a34a9281c4a16d24f8f37d7","started_at":"2026-12-29T03:28:10.194+00:00","attempt":1,"at":"2026-12-29T03:28:10.201+00:00","event":2,"result":"receipt 1 for order-17","sum":"54bd4836d951a9b2"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/state.events.jsonl', 1, 5978477082606932029, 1798514890.1660872, CAST('{"kind":"thread","thread_id":"agent","sum":"918f6f02e6875b3e"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/state.events.jsonl', 2, 557131025461864806, 1798514890.1661434, CAST('{"kind":"checkpoint","id":"1f20337d-f051-631a-bfff-c1eab87131d9","at":"2026-12-29T03:28:10.164275+00:00","metadata":{"source":"input","step":-1,"parents":{},"ls_integration":"langchain_create_agent"},"next":["__start__"],"values":{"set":{"__start__":{"messages":[{"$type":"human","content":"Pay","id":"1f57a4d2-7553-4960-b496-4da9c486d92e"}]}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"bbd86d3f876253d4"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/state.events.jsonl', 3, 620499630006503449, 1798514890.1768963, CAST('{"kind":"writes","checkpoint":"1f20337d-f051-631a-bfff-c1eab87131d9","task":"37173e9b-c39c-0ee5-fc63-79d518091133","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:10.169+00:00","writes":[{"channel":"messages","value":[{"$type":"human","content":"Pay","id":"1f57a4d2-7553-4960-b496-4da9c486d92e"}]},{"channel":"branch:to:model","value":null}],"sum":"f2dd6665ad34ae24"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/state.events.jsonl', 4, 4734081359779657349, 1798514890.1771617, CAST('{"kind":"checkpoint","id":"1f20337d-f05d-6bbc-8000-064b707c8c07","parent":"1f20337d-f051-631a-bfff-c1eab87131d9","at":"2026-12-29T03:28:10.169408+00:00","metadata":{"source":"loop","step":0,"parents":{},"ls_integration":"langchain_create_agent"},"next":["model"],"base":"bbd86d3f876253d4","values":{"set":{"messages":[{"$type":"human","content":"Pay","id":"1f57a4d2-7553-4960-b496-4da9c486d92e"}],"branch:to:model":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"messages":2,"branch:to:model":2},"updated_channels":["branch:to:model","messages"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"c10d8d053a496d83"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/state.events.jsonl', 5, 4017128009455641009, 1798514890.1878605, CAST('{"kind":"writes","checkpoint":"1f20337d-f05d-6bbc-8000-064b707c8c07","task":"b28fe5a7-0a38-2e5f-0e95-a9a09a57141e","path":"~__pregel_pull, model","at":"2026-12-29T03:28:10.181+00:00","writes":[{"channel":"messages","value":[{"$type":"ai","content":"","id":"lc_run--01a2bfd7-55bd-7146-85b6-05d321ed8c7b-0","tool_calls":[{"name":"pay","args":{"order":"order-17"},"id":"call_b231a1b48a6e","type":"tool_call"}]}]},{"channel":"__pregel_tasks","value":{"$type":"send","node":"tools","arg":[{"name":"pay","args":{"order":"order-17"},"id":"call_b231a1b48a6e","type":"tool_call"}]}}],"sum":"cfe9e85246f757a6"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/state.events.jsonl', 6, 5323139706715585385, 1798514890.187923, CAST('{"kind":"checkpoint","id":"1f20337d-f074-6995-8001-5d777cdbf56a","parent":"1f20337d-f05d-6bbc-8000-064b707c8c07","at":"2026-12-29T03:28:10.178773+00:00","metadata":{"source":"loop","step":1,"parents":{},"ls_integration":"langchain_create_agent"},"sends":["tools"],"base":"c10d8d053a496d83","values":{"change":{"messages":{"keep":1,"add":[{"$type":"ai","content":"","id":"lc_run--01a2bfd7-55bd-7146-85b6-05d321ed8c7b-0","tool_calls":[{"name":"pay","args":{"order":"order-17"},"id":"call_b231a1b48a6e","type":"tool_call"}]}]}},"set":{"__pregel_tasks":[{"$type":"send","node":"tools","arg":[{"name":"pay","args":{"order":"order-17"},"id":"call_b231a1b48a6e","type":"tool_call"}]}]},"remove":["branch:to:model"]},"graph":{"set":{"updated_channels":["__pregel_tasks","messages"]},"change":{"channel_versions":{"set":{"messages":3,"branch:to:model":3,"__pregel_tasks":3}},"versions_seen":{"set":{"model":{"branch:to:model":2}}}}},"sum":"61b278066f174277"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/state.events.jsonl', 7, 3970900424103041094, 1798514890.2072778, CAST('{"kind":"writes","checkpoint":"1f20337d-f074-6995-8001-5d777cdbf56a","task":"12881496-9c9f-03a2-5db8-675f8e4a5194","path":"~__pregel_push, 0000000000, 0000000000","at":"2026-12-29T03:28:10.206+00:00","writes":[{"channel":"__error__","index":-1,"value":"TimeoutError(''no answer'')"}],"sum":"a9eb14080a765c62"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/agent/state.json', 0, 5042955339939955374, 1798514890.2083628, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "agent",
  "status": "failed",
  "step": 1,
  "saved_at": "2026-12-29T03:28:10.178773+00:00",
  "next": [
    "tools"
  ],
  "error": {
    "node": "tools",
    "message": "TimeoutError(''no answer'')"
  },
  "values": {
    "messages": [
      {
        "$type": "human",
        "content": "Pay",
        "id": "1f57a4d2-7553-4960-b496-4da9c486d92e"
      },
      {
        "$type": "ai",
        "content": "",
        "id": "lc_run--01a2bfd7-55bd-7146-85b6-05d321ed8c7b-0",
        "tool_calls": [
          {
            "name": "pay",
            "args": {
              "order": "order-17"
            },
            "id": "call_b231a1b48a6e",
            "type": "tool_call"
          }
        ]
      }
    ]
  },
  "checkpoint": "1f20337d-f074-6995-8001-5d777cdbf56a",
  "digest": "91871ee93f841e20-fdea9293b8135f21"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/artifact/artifacts/ce16c8d659ece6ef391361c9c3786548.txt', 0, 6057154361415978068, 1798514889.7095783, CAST('One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
One line of a long statement.
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/artifact/pending_calls.jsonl', 1, 2111367186280440458, 1798514889.7049034, CAST('{"kind":"call","id":"209c2eef475efe93524b966e74a01464","tool":"fetch","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"artifact","checkpoint":"1f20337d-ebc5-6ec9-8000-936df2077654","keys":["e494a1ba25645bc553b1b673a62783ee"],"scope":"3d8cc342580fb953cdfdd7506cc6d783","started_at":"2026-12-29T03:28:09.701+00:00","attempt":1,"at":"2026-12-29T03:28:09.701+00:00","event":1,"sum":"0d1fead3d64237b2"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/artifact/pending_calls.jsonl', 2, 7736248508492057196, 1798514889.7160196, CAST('{"kind":"call","id":"209c2eef475efe93524b966e74a01464","tool":"fetch","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"artifact","checkpoint":"1f20337d-ebc5-6ec9-8000-936df2077654","keys":["e494a1ba25645bc553b1b673a62783ee"],"scope":"3d8cc342580fb953cdfdd7506cc6d783","started_at":"2026-12-29T03:28:09.701+00:00","attempt":1,"at":"2026-12-29T03:28:09.709+00:00","event":2,"result":{"$type":"artifact","name":"ce16c8d659ece6ef391361c9c3786548.txt"},"artifacts":["ce16c8d659ece6ef391361c9c3786548.txt"],"sum":"363641aaefbb5dfd"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/artifact/state.events.jsonl', 1, 6965134683301413994, 1798514889.6873548, CAST('{"kind":"thread","thread_id":"artifact","sum":"493738aab720d473"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/artifact/state.events.jsonl', 2, 1302522578309792045, 1798514889.6873863, CAST('{"kind":"checkpoint","id":"1f20337d-ebc0-6bbd-bfff-1c93732b16cf","at":"2026-12-29T03:28:09.685689+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"8d49e56af0306f35"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/artifact/state.events.jsonl', 3, 7877498610681054003, 1798514889.6904147, CAST('{"kind":"writes","checkpoint":"1f20337d-ebc0-6bbd-bfff-1c93732b16cf","task":"4d89b282-b613-058c-adb8-2433fa9998df","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.687+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"d17b94f8849ddc99"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/artifact/state.events.jsonl', 4, 8617176148929104652, 1798514889.693394, CAST('{"kind":"checkpoint","id":"1f20337d-ebc5-6ec9-8000-936df2077654","parent":"1f20337d-ebc0-6bbd-bfff-1c93732b16cf","at":"2026-12-29T03:28:09.687816+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"8d49e56af0306f35","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"1344c39c7c1316f3"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/artifact/state.events.jsonl', 5, 8295521141329611636, 1798514889.7221134, CAST('{"kind":"writes","checkpoint":"1f20337d-ebc5-6ec9-8000-936df2077654","task":"6eb52b9e-6d06-bea9-38f0-acdb2babb4af","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.721+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"e23e57f05a2b62b134387ea771eb18ee"}]}}],"sum":"1a84681131699b83"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/artifact/state.json', 0, 6882053542692051962, 1798514889.7251117, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "artifact",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:09.687816+00:00",
  "next": [
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "id": "e23e57f05a2b62b134387ea771eb18ee",
      "value": "Go on?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-ebc5-6ec9-8000-936df2077654",
  "digest": "44136fa355b3678a-1342b91ae154a269"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/pending_calls.jsonl', 1, 2130610633556132184, 1798514889.8209403, CAST('{"kind":"call","id":"b8856c11088134375c51be63f425841a","tool":"pay_if_approved","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"asks-first","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","keys":["68248134cb3ebb9266da2959a5d645a4"],"scope":"edc083347c14905a6bb571a34a754def","started_at":"2026-12-29T03:28:09.816+00:00","attempt":1,"at":"2026-12-29T03:28:09.816+00:00","event":1,"sum":"8efd5c93729a1c8f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/pending_calls.jsonl', 2, 2801094485705166224, 1798514889.828117, CAST('{"kind":"call","id":"b8856c11088134375c51be63f425841a","tool":"pay_if_approved","status":"suspended","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"asks-first","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","keys":["68248134cb3ebb9266da2959a5d645a4"],"scope":"edc083347c14905a6bb571a34a754def","started_at":"2026-12-29T03:28:09.816+00:00","attempt":1,"at":"2026-12-29T03:28:09.825+00:00","event":2,"used":{"edc083347c14905a6bb571a34a754def":{"interrupts":1}},"sum":"4b84639a88db102f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/pending_calls.jsonl', 3, 4199890734598498289, 1798514889.8450243, CAST('{"kind":"call","id":"b8856c11088134375c51be63f425841a","tool":"pay_if_approved","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"asks-first","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","keys":["68248134cb3ebb9266da2959a5d645a4"],"scope":"edc083347c14905a6bb571a34a754def","started_at":"2026-12-29T03:28:09.840+00:00","attempt":2,"event":3,"used":{"edc083347c14905a6bb571a34a754def":{"interrupts":1}},"at":"2026-12-29T03:28:09.840+00:00","sum":"7dd475467ce65bec"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/pending_calls.jsonl', 4, 2960495954685770591, 1798514889.8609924, CAST('{"kind":"call","id":"b8856c11088134375c51be63f425841a","tool":"pay_if_approved","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"asks-first","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","keys":["68248134cb3ebb9266da2959a5d645a4"],"scope":"edc083347c14905a6bb571a34a754def","started_at":"2026-12-29T03:28:09.840+00:00","attempt":2,"event":4,"used":{"edc083347c14905a6bb571a34a754def":{"interrupts":1,"answers":["approval"]}},"at":"2026-12-29T03:28:09.855+00:00","result":"paid on approval","sum":"e4bf2c25be72135f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/state.events.jsonl', 1, 1066541815782484556, 1798514889.8034396, CAST('{"kind":"thread","thread_id":"asks-first","sum":"9e92a692449d0184"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/state.events.jsonl', 2, 2131844190649981454, 1798514889.8034763, CAST('{"kind":"checkpoint","id":"1f20337d-ecdb-6e72-bfff-c51976aa1133","at":"2026-12-29T03:28:09.801673+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"b088aea4a7a144d2"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/state.events.jsonl', 3, 9092280251943008898, 1798514889.8062792, CAST('{"kind":"writes","checkpoint":"1f20337d-ecdb-6e72-bfff-c51976aa1133","task":"dba3c018-c816-adad-3920-29c842ca96f8","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.804+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"c41d0384bb687d9f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/state.events.jsonl', 4, 6677569522734451488, 1798514889.808961, CAST('{"kind":"checkpoint","id":"1f20337d-ece2-6676-8000-b4672d1080dd","parent":"1f20337d-ecdb-6e72-bfff-c51976aa1133","at":"2026-12-29T03:28:09.804328+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"b088aea4a7a144d2","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"42a68bae091042f9"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/state.events.jsonl', 5, 7965219364875520722, 1798514889.831291, CAST('{"kind":"writes","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","task":"66edd6ec-8400-1592-3e88-1510e10e1e3f","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.830+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Pay?","id":"c4f682e737a9ab07a79f33cce3be2851"}]}}],"sum":"6bed64e3ef9172e1"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/state.events.jsonl', 6, 1919288490325265904, 1798514889.8424685, CAST('{"kind":"writes","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","task":"00000000-0000-0000-0000-000000000000","at":"2026-12-29T03:28:09.838+00:00","writes":[{"channel":"__resume__","index":-4,"value":"approval"}],"sum":"0385dbceca75f79f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/state.events.jsonl', 7, 3904188848061903058, 1798514889.866433, CAST('{"kind":"writes","checkpoint":"1f20337d-ece2-6676-8000-b4672d1080dd","task":"66edd6ec-8400-1592-3e88-1510e10e1e3f","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.865+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Anything else?","id":"4c1a8600dc0b4ee52d01eb064cbe7c45"}]}},{"channel":"__resume__","index":-4,"value":["approval"]}],"sum":"789043bc64b92bcf"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/asks-first/state.json', 0, 6653150397827882895, 1798514889.8675652, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "asks-first",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:09.804328+00:00",
  "next": [
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "id": "4c1a8600dc0b4ee52d01eb064cbe7c45",
      "value": "Anything else?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-ece2-6676-8000-b4672d1080dd",
  "digest": "44136fa355b3678a-45e8887e7bcf6d08"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/business-key/pending_calls.jsonl', 1, 3648014518052457933, 1798514889.6408715, CAST('{"kind":"call","id":"8c73f75d33b6d97ccbf2f8434db7a172","tool":"refund","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","business_key":"order-17","keys":["8c73f75d33b6d97ccbf2f8434db7a172"],"thread_id":"business-key","checkpoint":"1f20337d-eb37-6dbf-8000-f1d6555becc2","started_at":"2026-12-29T03:28:09.639+00:00","attempt":1,"at":"2026-12-29T03:28:09.639+00:00","event":1,"sum":"8c1487c3d22565ef"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/business-key/pending_calls.jsonl', 2, 1245917881943356436, 1798514889.6686358, CAST('{"kind":"call","id":"8c73f75d33b6d97ccbf2f8434db7a172","tool":"refund","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","business_key":"order-17","keys":["8c73f75d33b6d97ccbf2f8434db7a172"],"thread_id":"business-key","checkpoint":"1f20337d-eb37-6dbf-8000-f1d6555becc2","started_at":"2026-12-29T03:28:09.639+00:00","attempt":1,"at":"2026-12-29T03:28:09.656+00:00","event":2,"result":"receipt 1 for order-17","sum":"9e969569778cc191"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/business-key/state.events.jsonl', 1, 1476348450521568256, 1798514889.629168, CAST('{"kind":"thread","thread_id":"business-key","sum":"ebf8b5083401986c"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/business-key/state.events.jsonl', 2, 6245422155809005064, 1798514889.629202, CAST('{"kind":"checkpoint","id":"1f20337d-eb32-6298-bfff-8261f839330c","at":"2026-12-29T03:28:09.627291+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"045fb77c3b15489f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/business-key/state.events.jsonl', 3, 791302245472527750, 1798514889.6327548, CAST('{"kind":"writes","checkpoint":"1f20337d-eb32-6298-bfff-8261f839330c","task":"60fa3483-c668-08f0-264b-7d495061c341","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.629+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"d3a5fb0548470292"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/business-key/state.events.jsonl', 4, 2584936206034682701, 1798514889.6328332, CAST('{"kind":"checkpoint","id":"1f20337d-eb37-6dbf-8000-f1d6555becc2","parent":"1f20337d-eb32-6298-bfff-8261f839330c","at":"2026-12-29T03:28:09.629627+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"045fb77c3b15489f","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"a5525fde4d929229"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/business-key/state.events.jsonl', 5, 5593064661344614392, 1798514889.6718261, CAST('{"kind":"writes","checkpoint":"1f20337d-eb37-6dbf-8000-f1d6555becc2","task":"e3e2d158-e13d-3f04-4209-c3c2397439e3","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.671+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"53e01823010267f089d86fe92f8a7b91"}]}}],"sum":"8e4f66fbd818b028"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/business-key/state.json', 0, 2433477787480670517, 1798514889.67315, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "business-key",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:09.629627+00:00",
  "next": [
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "id": "53e01823010267f089d86fe92f8a7b91",
      "value": "Go on?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-eb37-6dbf-8000-f1d6555becc2",
  "digest": "44136fa355b3678a-8d7c1d4718c33265"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/pending_calls.jsonl', 1, 4235242723533173712, 1798514889.898986, CAST('{"kind":"call","id":"671dd9b5d2f7aa3f62b221ca52204174","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-ed9f-6790-8000-74e618d461f0","keys":["55ec82ee29836792a149894a7345a6eb"],"scope":"f5505928b5154131439f2a2b2d7f2407","started_at":"2026-12-29T03:28:09.897+00:00","attempt":1,"at":"2026-12-29T03:28:09.897+00:00","event":1,"sum":"32a596afe02d311d"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/pending_calls.jsonl', 2, 4002552831950953893, 1798514889.9132857, CAST('{"kind":"call","id":"671dd9b5d2f7aa3f62b221ca52204174","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-ed9f-6790-8000-74e618d461f0","keys":["55ec82ee29836792a149894a7345a6eb"],"scope":"f5505928b5154131439f2a2b2d7f2407","started_at":"2026-12-29T03:28:09.897+00:00","attempt":1,"at":"2026-12-29T03:28:09.909+00:00","event":2,"result":"receipt 1 for order-17","sum":"eb6a2dbb258837ea"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/pending_calls.jsonl', 3, 3168512470409457933, 1798514889.9788089, CAST('{"kind":"call","id":"5bf0d18c8c0d7dfd2ee575c23188f0e3","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-ee6e-681c-8003-a6d3849f5fad","keys":["ff6f1ddfa0ef3a03942846ae39ece6e0"],"scope":"21413abfd7c0fca215eac326a167046d","started_at":"2026-12-29T03:28:09.977+00:00","attempt":1,"at":"2026-12-29T03:28:09.977+00:00","event":1,"sum":"6a1c67ccd5e0e650"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/pending_calls.jsonl', 4, 2405738327689491275, 1798514889.98252, CAST('{"kind":"call","id":"5bf0d18c8c0d7dfd2ee575c23188f0e3","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-ee6e-681c-8003-a6d3849f5fad","keys":["ff6f1ddfa0ef3a03942846ae39ece6e0"],"scope":"21413abfd7c0fca215eac326a167046d","started_at":"2026-12-29T03:28:09.977+00:00","attempt":1,"at":"2026-12-29T03:28:09.981+00:00","event":2,"result":"receipt 2 for order-17","sum":"2068396b0053e205"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/pending_calls.jsonl', 5, 6174776701548242392, 1798514890.0386932, CAST('{"kind":"call","id":"5e2375f18057ce80a6cdbad62ea6e4d9","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-eee8-6fba-8006-5542292269e1","keys":["7f741d75f009303f81260baf1532dbc6"],"scope":"f97aec751d7c32e129cf6e2387b01590","started_at":"2026-12-29T03:28:10.036+00:00","attempt":1,"at":"2026-12-29T03:28:10.036+00:00","event":1,"sum":"a85064d9cee52ccd"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/pending_calls.jsonl', 6, 3539416492948984373, 1798514890.0422947, CAST('{"kind":"call","id":"5e2375f18057ce80a6cdbad62ea6e4d9","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"delta","checkpoint":"1f20337d-eee8-6fba-8006-5542292269e1","keys":["7f741d75f009303f81260baf1532dbc6"],"scope":"f97aec751d7c32e129cf6e2387b01590","started_at":"2026-12-29T03:28:10.036+00:00","attempt":1,"at":"2026-12-29T03:28:10.040+00:00","event":2,"result":"receipt 3 for order-17","sum":"5aa6978aaaf00354"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 1, 1993146984501990387, 1798514889.881425, CAST('{"kind":"thread","thread_id":"delta","sum":"726396f7f18d261b"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 2, 2044315140660525935, 1798514889.8814645, CAST('{"kind":"checkpoint","id":"1f20337d-ed99-699b-bfff-33257bda0530","at":"2026-12-29T03:28:09.879372+00:00","metadata":{"source":"input","step":-1,"parents":{},"counters_since_delta_snapshot":{"results":[0,1]}},"next":["__start__"],"values":{"set":{"__start__":{"results":["a"]}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"538acfb7d62c8b2f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 3, 6427533361205036361, 1798514889.885762, CAST('{"kind":"writes","checkpoint":"1f20337d-ed99-699b-bfff-33257bda0530","task":"989158e8-568c-b12f-c99e-e516a9a5f72c","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.881+00:00","writes":[{"channel":"results","value":["a"]},{"channel":"branch:to:act","value":null}],"sum":"cc2e45755516f739"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 4, 5434036823483854279, 1798514889.887472, CAST('{"kind":"checkpoint","id":"1f20337d-ed9f-6790-8000-74e618d461f0","parent":"1f20337d-ed99-699b-bfff-33257bda0530","at":"2026-12-29T03:28:09.881774+00:00","metadata":{"source":"loop","step":0,"parents":{},"counters_since_delta_snapshot":{"results":[1,2]}},"next":["act"],"base":"538acfb7d62c8b2f","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"results":2,"branch:to:act":2},"updated_channels":["branch:to:act","results"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"08592e53eb813da8"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 5, 4062826038577418277, 1798514889.917176, CAST('{"kind":"writes","checkpoint":"1f20337d-ed9f-6790-8000-74e618d461f0","task":"0fdd759e-d313-b8c6-e4e5-8abd9f9492f0","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.916+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"ba28ec9e564cfb8ac6883fb145689e5c"}]}}],"sum":"bbe475c5146224b4"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 6, 3950671583197043999, 1798514889.9376686, CAST('{"kind":"writes","checkpoint":"1f20337d-ed9f-6790-8000-74e618d461f0","task":"00000000-0000-0000-0000-000000000000","at":"2026-12-29T03:28:09.935+00:00","writes":[{"channel":"__resume__","index":-4,"value":"yes"}],"sum":"0274eecd60134959"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 7, 4210221114101314399, 1798514889.940834, CAST('{"kind":"writes","checkpoint":"1f20337d-ed9f-6790-8000-74e618d461f0","task":"0fdd759e-d313-b8c6-e4e5-8abd9f9492f0","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.940+00:00","writes":[{"channel":"__resume__","index":-4,"value":["yes"]},{"channel":"results","value":["receipt 1 for order-17"]}],"sum":"fcbcef894dde9bd8"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 8, 6152765631588697666, 1798514889.9483976, CAST('{"kind":"checkpoint","id":"1f20337d-ee2d-665d-8001-f83e9ec28f69","parent":"1f20337d-ed9f-6790-8000-74e618d461f0","at":"2026-12-29T03:28:09.939888+00:00","metadata":{"source":"loop","step":1,"parents":{},"counters_since_delta_snapshot":{"results":[2,3]}},"base":"08592e53eb813da8","values":{"remove":["branch:to:act"]},"graph":{"set":{"updated_channels":["results"]},"change":{"channel_versions":{"set":{"results":3,"branch:to:act":3}},"versions_seen":{"set":{"__interrupt__":{"results":2,"__start__":2,"branch:to:act":2},"act":{"branch:to:act":2}}}}},"sum":"717fc37958986b30"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 9, 8313022972214192861, 1798514889.9659383, CAST('{"kind":"checkpoint","id":"1f20337d-ee62-62b1-8002-9aa22ccca385","parent":"1f20337d-ee2d-665d-8001-f83e9ec28f69","at":"2026-12-29T03:28:09.961518+00:00","metadata":{"source":"input","step":2,"parents":{},"counters_since_delta_snapshot":{"results":[2,4]}},"next":["__start__"],"base":"717fc37958986b30","values":{"set":{"__start__":{"results":["b"]}}},"graph":{"set":{"updated_channels":["__start__"]},"change":{"channel_versions":{"set":{"__start__":4}}}},"sum":"2aeed5a397c9fcb6"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 10, 5573322728173664180, 1798514889.966051, CAST('{"kind":"writes","checkpoint":"1f20337d-ee62-62b1-8002-9aa22ccca385","task":"b7bb6c40-a67f-3c85-cfc7-20516ddb1693","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.965+00:00","writes":[{"channel":"results","value":["b"]},{"channel":"branch:to:act","value":null}],"sum":"5a7da56f252d8418"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 11, 2038137780846608191, 1798514889.9741518, CAST('{"kind":"checkpoint","id":"1f20337d-ee6e-681c-8003-a6d3849f5fad","parent":"1f20337d-ee62-62b1-8002-9aa22ccca385","at":"2026-12-29T03:28:09.966566+00:00","metadata":{"source":"loop","step":3,"parents":{}},"next":["act"],"base":"2aeed5a397c9fcb6","values":{"set":{"results":{"$type":"delta_snapshot","value":["a","receipt 1 for order-17","b"]},"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":5,"results":5,"branch:to:act":5},"updated_channels":["branch:to:act","results"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":4}}}}},"sum":"bd2370c01c7b1462"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 12, 565482548575510859, 1798514889.985453, CAST('{"kind":"writes","checkpoint":"1f20337d-ee6e-681c-8003-a6d3849f5fad","task":"42ec2144-b0e2-a231-960f-8a17aef3faa6","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.984+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"4c9ff915bf3637489436aa25e434c086"}]}}],"sum":"17a78159d1342517"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 13, 857061862574599155, 1798514890.005339, CAST('{"kind":"writes","checkpoint":"1f20337d-ee6e-681c-8003-a6d3849f5fad","task":"00000000-0000-0000-0000-000000000000","at":"2026-12-29T03:28:10.000+00:00","writes":[{"channel":"__resume__","index":-4,"value":"yes"}],"sum":"56545ff83ada4cab"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 14, 9158411348863696691, 1798514890.0053961, CAST('{"kind":"writes","checkpoint":"1f20337d-ee6e-681c-8003-a6d3849f5fad","task":"42ec2144-b0e2-a231-960f-8a17aef3faa6","path":"~__pregel_pull, act","at":"2026-12-29T03:28:10.002+00:00","writes":[{"channel":"__resume__","index":-4,"value":["yes"]},{"channel":"results","value":["receipt 2 for order-17"]}],"sum":"0d8ab4f3003326d1"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 15, 308766079383925435, 1798514890.007281, CAST('{"kind":"checkpoint","id":"1f20337d-eece-64dc-8004-d2dd6f506765","parent":"1f20337d-ee6e-681c-8003-a6d3849f5fad","at":"2026-12-29T03:28:10.005806+00:00","metadata":{"source":"loop","step":4,"parents":{},"counters_since_delta_snapshot":{"results":[1,1]}},"base":"bd2370c01c7b1462","values":{"remove":["results","branch:to:act"]},"graph":{"set":{"updated_channels":["results"]},"change":{"channel_versions":{"set":{"results":6,"branch:to:act":6}},"versions_seen":{"set":{"__interrupt__":{"results":5,"__start__":5,"branch:to:act":5},"act":{"branch:to:act":5}}}}},"sum":"5cbd5bfe27091c49"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 16, 1752649598926727593, 1798514890.0169718, CAST('{"kind":"checkpoint","id":"1f20337d-eee4-6b15-8005-22a8f39e4b21","parent":"1f20337d-eece-64dc-8004-d2dd6f506765","at":"2026-12-29T03:28:10.014975+00:00","metadata":{"source":"input","step":5,"parents":{},"counters_since_delta_snapshot":{"results":[1,2]}},"next":["__start__"],"base":"5cbd5bfe27091c49","values":{"set":{"__start__":{"results":["c"]}}},"graph":{"set":{"updated_channels":["__start__"]},"change":{"channel_versions":{"set":{"__start__":7}}}},"sum":"ba051da54610f4f0"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 17, 624834492902278224, 1798514890.0257084, CAST('{"kind":"writes","checkpoint":"1f20337d-eee4-6b15-8005-22a8f39e4b21","task":"48a9f3c2-b03c-c140-b959-f071e4b435eb","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:10.016+00:00","writes":[{"channel":"results","value":["c"]},{"channel":"branch:to:act","value":null}],"sum":"ca86c7da1eb355b1"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 18, 228890629764753226, 1798514890.030249, CAST('{"kind":"checkpoint","id":"1f20337d-eee8-6fba-8006-5542292269e1","parent":"1f20337d-eee4-6b15-8005-22a8f39e4b21","at":"2026-12-29T03:28:10.016748+00:00","metadata":{"source":"loop","step":6,"parents":{},"counters_since_delta_snapshot":{"results":[2,3]}},"next":["act"],"base":"ba051da54610f4f0","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":8,"results":8,"branch:to:act":8},"updated_channels":["branch:to:act","results"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":7}}}}},"sum":"a1c65c0c7775ce72"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.events.jsonl', 19, 3389639072533331089, 1798514890.0456762, CAST('{"kind":"writes","checkpoint":"1f20337d-eee8-6fba-8006-5542292269e1","task":"e994a63a-aeda-e0b4-65d9-970caa47ff54","path":"~__pregel_pull, act","at":"2026-12-29T03:28:10.045+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"3adee674cec56170d0bf55a921a1ba61"}]}}],"sum":"6484ab03f106eeaf"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/delta/state.json', 0, 8463630829976537544, 1798514890.0476372, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "delta",
  "status": "interrupted",
  "step": 6,
  "saved_at": "2026-12-29T03:28:10.016748+00:00",
  "next": [
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "id": "3adee674cec56170d0bf55a921a1ba61",
      "value": "Go on?"
    }
  ],
  "values": {},
  "delta_channels": {
    "results": {
      "seed": [
        "a",
        "receipt 1 for order-17",
        "b"
      ],
      "writes": [
        [
          "receipt 2 for order-17"
        ],
        [
          "c"
        ]
      ]
    }
  },
  "checkpoint": "1f20337d-eee8-6fba-8006-5542292269e1",
  "digest": "44136fa355b3678a-0659f98f1a436e28"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/encrypted/pending_calls.jsonl', 1, 1085460980804210054, 1798514890.480958, CAST('{"kind":"call","id":"1ae90222eacc5fe19ffbb3706cf9f9d0","tool":"pay","status":"started","args":{"$type":"opaque","format":"msgpack+aes","data":{"$type":"bytes","base64":"N9vt5/8OYLnCBIEumrX2rsDqFokEOEKvGYlZr4uXHkhQPJbefhLfnaasmbzLK04J"}},"args_hash":"d21a4f2718a3e960","thread_id":"encrypted","checkpoint":"1f20337d-f2f9-663c-8000-55b612b91b6d","keys":["a0773fd70f3dd0559d509bbcf3b54b63"],"scope":"8dfcdb86d1e570a69176e631e65aaacd","started_at":"2026-12-29T03:28:10.475+00:00","attempt":1,"at":"2026-12-29T03:28:10.475+00:00","event":1,"sum":"1ed5595e7ffded5d"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/encrypted/pending_calls.jsonl', 2, 3455482406322951194, 1798514890.485157, CAST('{"kind":"call","id":"1ae90222eacc5fe19ffbb3706cf9f9d0","tool":"pay","status":"done","args":{"$type":"opaque","format":"msgpack+aes","data":{"$type":"bytes","base64":"N9vt5/8OYLnCBIEumrX2rsDqFokEOEKvGYlZr4uXHkhQPJbefhLfnaasmbzLK04J"}},"args_hash":"d21a4f2718a3e960","thread_id":"encrypted","checkpoint":"1f20337d-f2f9-663c-8000-55b612b91b6d","keys":["a0773fd70f3dd0559d509bbcf3b54b63"],"scope":"8dfcdb86d1e570a69176e631e65aaacd","started_at":"2026-12-29T03:28:10.475+00:00","attempt":1,"at":"2026-12-29T03:28:10.483+00:00","event":2,"result":{"$type":"opaque","format":"msgpack+aes","data":{"$type":"bytes","base64":"CHneLQqWEDTDxC+4kQd0D+wy5iki0Zllngxyxj70n+EL884E9HCJmJTjWZxFPoOqa/NXgII9hw=="}},"sum":"5837111b5d8d77d1"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/encrypted/state.events.jsonl', 1, 4684818848114526316, 1798514890.4489336, CAST('{"kind":"thread","thread_id":"encrypted","sum":"9171a93742356b2c"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/encrypted/state.events.jsonl', 2, 802640118409667281, 1798514890.4490275, CAST('{"kind":"checkpoint","id":"1f20337d-f2e9-6c3e-bfff-e9ccdc545c0b","at":"2026-12-29T03:28:10.436498+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{"$type":"opaque","format":"msgpack+aes","data":{"$type":"bytes","base64":"CPheJv3J3PuOCtPjq5Kp1TajqiBRCoMBXqRlDsmfsGyB"}}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"2ba46cbe73031109"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/encrypted/state.events.jsonl', 3, 5531180464647230857, 1798514890.4636471, CAST('{"kind":"writes","checkpoint":"1f20337d-f2e9-6c3e-bfff-e9ccdc545c0b","task":"e5b64a7a-67ba-20a4-28c2-accfacec2dff","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:10.447+00:00","writes":[{"channel":"branch:to:act","value":{"$type":"opaque","format":"null+aes","data":{"$type":"bytes","base64":"HzWJQBxvXqvcngylPrN8g29n1a/xmDySbrrspJ8EAKo="}}}],"sum":"cde2a2db756baa9f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/encrypted/state.events.jsonl', 4, 6322926031232144809, 1798514890.4694674, CAST('{"kind":"checkpoint","id":"1f20337d-f2f9-663c-8000-55b612b91b6d","parent":"1f20337d-f2e9-6c3e-bfff-e9ccdc545c0b","at":"2026-12-29T03:28:10.442884+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"2ba46cbe73031109","values":{"set":{"branch:to:act":{"$type":"opaque","format":"null+aes","data":{"$type":"bytes","base64":"Eo/h/sbjGO40zg7y8oxrBZE2k1W4NTl2leBa+cd4pe0="}}},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"6c74c48fc7448c3e"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/encrypted/state.events.jsonl', 5, 4828342189426943323, 1798514890.4891646, CAST('{"kind":"writes","checkpoint":"1f20337d-f2f9-663c-8000-55b612b91b6d","task":"5c9dbd33-fd98-e10d-d4a2-52331ee059f6","path":"~__pregel_pull, act","at":"2026-12-29T03:28:10.488+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"opaque","format":"msgpack+aes","data":{"$type":"bytes","base64":"E0m9kKRyS6iFWSJ0wkcJ+fv1vMU8vKB2JJ6TXaqRCqGIo7093HoF7bOqN8Hqv+Lka7Rl7ne7OYWbCtD3Q9IKgfbZyiDMiu6lWFVNqV+19fKMhaVvy1ucUJ7jm/rIhnkqx1eG5wh/H3KNrxSVQf41ghp0CeOmcDPBgrWpjwDwCNfVjx8="}}}],"sum":"695b0852cbe7d2da"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/encrypted/state.json', 0, 4716213620780566785, 1798514890.493695, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "encrypted",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:10.442884+00:00",
  "next": [
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "value": {
        "$type": "opaque",
        "format": "msgpack+aes",
        "data": {
          "$type": "bytes",
          "base64": "E0m9kKRyS6iFWSJ0wkcJ+fv1vMU8vKB2JJ6TXaqRCqGIo7093HoF7bOqN8Hqv+Lka7Rl7ne7OYWbCtD3Q9IKgfbZyiDMiu6lWFVNqV+19fKMhaVvy1ucUJ7jm/rIhnkqx1eG5wh/H3KNrxSVQf41ghp0CeOmcDPBgrWpjwDwCNfVjx8="
        }
      }
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-f2f9-663c-8000-55b612b91b6d",
  "digest": "44136fa355b3678a-423d95c3b915efed"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/failed-after-call/pending_calls.jsonl', 1, 5316603768076159496, 1798514890.115596, CAST('{"kind":"call","id":"0344b94af4440825b2bbad7e7ea177a1","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"failed-after-call","checkpoint":"1f20337d-efaa-6787-8000-c435ed6027f7","keys":["7db063320d0c811b7e78fb4418b504b5"],"scope":"c192cd4c12a403daf4c72c814a125b26","started_at":"2026-12-29T03:28:10.111+00:00","attempt":1,"at":"2026-12-29T03:28:10.111+00:00","event":1,"sum":"6ea6cfd71fb667b2"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/failed-after-call/pending_calls.jsonl', 2, 8860618078226991551, 1798514890.1211798, CAST('{"kind":"call","id":"0344b94af4440825b2bbad7e7ea177a1","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"failed-after-call","checkpoint":"1f20337d-efaa-6787-8000-c435ed6027f7","keys":["7db063320d0c811b7e78fb4418b504b5"],"scope":"c192cd4c12a403daf4c72c814a125b26","started_at":"2026-12-29T03:28:10.111+00:00","attempt":1,"at":"2026-12-29T03:28:10.117+00:00","event":2,"result":"receipt 1 for order-17","sum":"a4ebbe3d52938044"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/failed-after-call/state.events.jsonl', 1, 8932922622588077723, 1798514890.0965772, CAST('{"kind":"thread","thread_id":"failed-after-call","sum":"a90f97a00014e22d"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/failed-after-call/state.events.jsonl', 2, 6502368790658824796, 1798514890.0966132, CAST('{"kind":"checkpoint","id":"1f20337d-ef9e-6259-bfff-dfff00778b94","at":"2026-12-29T03:28:10.090948+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"1954b805ddee6ee4"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/failed-after-call/state.events.jsonl', 3, 967131759568928748, 1798514890.0966601, CAST('{"kind":"writes","checkpoint":"1f20337d-ef9e-6259-bfff-dfff00778b94","task":"58fb0208-35c7-6218-b8ed-96677f7dafd7","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:10.094+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"dcd8f4bfe64e7465"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/failed-after-call/state.events.jsonl', 4, 5688880718484901149, 1798514890.1019325, CAST('{"kind":"checkpoint","id":"1f20337d-efaa-6787-8000-c435ed6027f7","parent":"1f20337d-ef9e-6259-bfff-dfff00778b94","at":"2026-12-29T03:28:10.095979+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"1954b805ddee6ee4","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"96c6afcffef5ad96"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/failed-after-call/state.events.jsonl', 5, 4494476427918343724, 1798514890.1274583, CAST('{"kind":"writes","checkpoint":"1f20337d-efaa-6787-8000-c435ed6027f7","task":"aed12fa9-bd0a-0768-17c0-a194e52d399d","path":"~__pregel_pull, act","at":"2026-12-29T03:28:10.126+00:00","writes":[{"channel":"__error__","index":-1,"value":"TimeoutError(''no answer'')"}],"sum":"c459bfc0c28f398f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/failed-after-call/state.json', 0, 3139698047671905769, 1798514890.1335874, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "failed-after-call",
  "status": "failed",
  "step": 0,
  "saved_at": "2026-12-29T03:28:10.095979+00:00",
  "next": [
    "act"
  ],
  "error": {
    "node": "act",
    "message": "TimeoutError(''no answer'')"
  },
  "values": {},
  "checkpoint": "1f20337d-efaa-6787-8000-c435ed6027f7",
  "digest": "44136fa355b3678a-bd8fbc42e7812f41"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/pending_calls.jsonl', 1, 2731701585898512113, 1798514889.5127347, CAST('{"kind":"call","id":"ad5c1e09b3451c0a71642ee855163f31","tool":"pay","status":"started","args":{"order":"a"},"args_hash":"4271d8889b3334aa","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["d707310cd5ba848d107cdea7557e03d4"],"scope":"03cbcc405a97a7dbbb2d52aa49dc0229","started_at":"2026-12-29T03:28:09.507+00:00","attempt":1,"at":"2026-12-29T03:28:09.507+00:00","event":1,"sum":"2e9979abe8312a8f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/pending_calls.jsonl', 2, 1045173776997960320, 1798514889.5177264, CAST('{"kind":"call","id":"ad5c1e09b3451c0a71642ee855163f31","tool":"pay","status":"done","args":{"order":"a"},"args_hash":"4271d8889b3334aa","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["d707310cd5ba848d107cdea7557e03d4"],"scope":"03cbcc405a97a7dbbb2d52aa49dc0229","started_at":"2026-12-29T03:28:09.507+00:00","attempt":1,"at":"2026-12-29T03:28:09.515+00:00","event":2,"result":"receipt 1 for a","sum":"35a04ac1674d5dfc"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/pending_calls.jsonl', 3, 6475764859839380383, 1798514889.5249214, CAST('{"kind":"call","id":"5eaec6c1ea5d79fefa58d03283716174","tool":"pay","status":"started","args":{"order":"a"},"args_hash":"4271d8889b3334aa","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["3a48fa6ae1b7539f5569a9ed46056c93"],"scope":"f08a369f2ee4d33f1de0367e7abfff30","started_at":"2026-12-29T03:28:09.523+00:00","attempt":1,"at":"2026-12-29T03:28:09.523+00:00","event":1,"sum":"0896f482af37af04"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/pending_calls.jsonl', 4, 4880808851157662642, 1798514889.5329475, CAST('{"kind":"call","id":"5eaec6c1ea5d79fefa58d03283716174","tool":"pay","status":"done","args":{"order":"a"},"args_hash":"4271d8889b3334aa","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["3a48fa6ae1b7539f5569a9ed46056c93"],"scope":"f08a369f2ee4d33f1de0367e7abfff30","started_at":"2026-12-29T03:28:09.523+00:00","attempt":1,"at":"2026-12-29T03:28:09.529+00:00","event":2,"result":"receipt 2 for a","sum":"d68b9a4d9de40eb8"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/pending_calls.jsonl', 5, 6512148617162495448, 1798514889.5409088, CAST('{"kind":"call","id":"7aa917035428845289724816d8cefc56","tool":"pay","status":"started","args":{"order":"b"},"args_hash":"e724c76c31e14a44","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["8c7155c180fba014a59cc14a0319e0ee"],"scope":"976b20fc9b1a8252ad0b2288f602a3db","started_at":"2026-12-29T03:28:09.538+00:00","attempt":1,"at":"2026-12-29T03:28:09.538+00:00","event":1,"sum":"3a26648c65391708"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/pending_calls.jsonl', 6, 3483437280627884421, 1798514889.548939, CAST('{"kind":"call","id":"7aa917035428845289724816d8cefc56","tool":"pay","status":"done","args":{"order":"b"},"args_hash":"e724c76c31e14a44","thread_id":"fan-out","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","keys":["8c7155c180fba014a59cc14a0319e0ee"],"scope":"976b20fc9b1a8252ad0b2288f602a3db","started_at":"2026-12-29T03:28:09.538+00:00","attempt":1,"at":"2026-12-29T03:28:09.545+00:00","event":2,"result":"receipt 3 for b","sum":"e776b8f4565e2a99"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/state.events.jsonl', 1, 4749811577957419779, 1798514889.4854724, CAST('{"kind":"thread","thread_id":"fan-out","sum":"9eae6e78acbd0712"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/state.events.jsonl', 2, 2247028686386100860, 1798514889.48551, CAST('{"kind":"checkpoint","id":"1f20337d-e9c9-6b6d-bfff-79aa0ecb0958","at":"2026-12-29T03:28:09.479655+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"8f63be96af56b999"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/state.events.jsonl', 3, 8597440664253548, 1798514889.4959981, CAST('{"kind":"writes","checkpoint":"1f20337d-e9c9-6b6d-bfff-79aa0ecb0958","task":"91d2240d-954e-d7e3-2cae-418cd59a3535","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.493+00:00","writes":[{"channel":"__pregel_tasks","value":{"$type":"send","node":"act","arg":{"order":"a"}}},{"channel":"__pregel_tasks","value":{"$type":"send","node":"act","arg":{"order":"a"}}},{"channel":"__pregel_tasks","value":{"$type":"send","node":"act","arg":{"order":"b"}}}],"sum":"79695757a4e00bc4"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/state.events.jsonl', 4, 6183113356877353719, 1798514889.5018113, CAST('{"kind":"checkpoint","id":"1f20337d-e9d0-6861-8000-74d88c887e4a","parent":"1f20337d-e9c9-6b6d-bfff-79aa0ecb0958","at":"2026-12-29T03:28:09.482436+00:00","metadata":{"source":"loop","step":0,"parents":{}},"sends":["act","act","act"],"base":"8f63be96af56b999","values":{"set":{"__pregel_tasks":[{"$type":"send","node":"act","arg":{"order":"a"}},{"$type":"send","node":"act","arg":{"order":"a"}},{"$type":"send","node":"act","arg":{"order":"b"}}]},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"__pregel_tasks":2},"updated_channels":["__pregel_tasks"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"7404658e6a4ff9a5"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/state.events.jsonl', 5, 5515996534803844778, 1798514889.5583782, CAST('{"kind":"writes","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","task":"c2a914ba-a18a-a145-3950-71f143d82ab3","path":"~__pregel_push, 0000000000, 0000000000","at":"2026-12-29T03:28:09.557+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"b45f1f02da1968ff0044da56dd51750f"}]}}],"sum":"db64355198c3e7a8"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/state.events.jsonl', 6, 5101651141214268551, 1798514889.56555, CAST('{"kind":"writes","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","task":"a3509b8a-7c7d-4794-1e2f-df613bb59d4c","path":"~__pregel_push, 0000000001, 0000000000","at":"2026-12-29T03:28:09.565+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"07741db08b121f2e673662ada0aa7650"}]}}],"sum":"4ce4ec7be08fa7da"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/state.events.jsonl', 7, 1203391458264327859, 1798514889.5735974, CAST('{"kind":"writes","checkpoint":"1f20337d-e9d0-6861-8000-74d88c887e4a","task":"6cb4c91a-d55f-d864-fc10-3a3e782c5527","path":"~__pregel_push, 0000000002, 0000000000","at":"2026-12-29T03:28:09.573+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"dce51a86fc89892108ccec9659030147"}]}}],"sum":"39f32f95c9639978"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/fan-out/state.json', 0, 3046178892793879990, 1798514889.5771298, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "fan-out",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:09.482436+00:00",
  "next": [
    "act",
    "act",
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "id": "b45f1f02da1968ff0044da56dd51750f",
      "value": "Go on?"
    },
    {
      "node": "act",
      "id": "07741db08b121f2e673662ada0aa7650",
      "value": "Go on?"
    },
    {
      "node": "act",
      "id": "dce51a86fc89892108ccec9659030147",
      "value": "Go on?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-e9d0-6861-8000-74d88c887e4a",
  "digest": "44136fa355b3678a-7ea0693194645598"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/in-doubt/pending_calls.jsonl', 1, 4789066012654857116, 1798514890.296655, CAST('{"kind":"call","id":"6184706165e47afdc0e9f32557c66373","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"in-doubt","checkpoint":"1f20337d-f17e-68fd-8000-78fea3b641ec","keys":["24a7fa12463522e14f38b2392bd7e84d"],"scope":"14ee9dc962a23bace0053d0e36cf9fd0","started_at":"2026-12-29T03:28:10.294+00:00","attempt":1,"at":"2026-12-29T03:28:10.294+00:00","event":1,"sum":"6b6b30f41b44b101"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/in-doubt/pending_calls.jsonl', 2, 2985960447331481194, 1798514890.2992206, CAST('{"kind":"call","id":"6184706165e47afdc0e9f32557c66373","tool":"pay","status":"in_doubt","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"in-doubt","checkpoint":"1f20337d-f17e-68fd-8000-78fea3b641ec","keys":["24a7fa12463522e14f38b2392bd7e84d"],"scope":"14ee9dc962a23bace0053d0e36cf9fd0","started_at":"2026-12-29T03:28:10.294+00:00","attempt":1,"at":"2026-12-29T03:28:10.297+00:00","event":2,"error":"TimeoutError(''no answer'')","sum":"1287052938393c0a"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/in-doubt/state.events.jsonl', 1, 928282339381346551, 1798514890.287371, CAST('{"kind":"thread","thread_id":"in-doubt","sum":"8b5f20468e9f2c8b"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/in-doubt/state.events.jsonl', 2, 311079380483658636, 1798514890.2874055, CAST('{"kind":"checkpoint","id":"1f20337d-f175-6279-bfff-29343d7b3759","at":"2026-12-29T03:28:10.283878+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"9397bcc4bc7bee3e"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/in-doubt/state.events.jsonl', 3, 2418792057286306070, 1798514890.287454, CAST('{"kind":"writes","checkpoint":"1f20337d-f175-6279-bfff-29343d7b3759","task":"3ec0dbc1-f140-1092-0509-f8382ba7c6a2","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:10.285+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"4cde6988e63097de"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/in-doubt/state.events.jsonl', 4, 1663013247710363498, 1798514890.2919037, CAST('{"kind":"checkpoint","id":"1f20337d-f17e-68fd-8000-78fea3b641ec","parent":"1f20337d-f175-6279-bfff-29343d7b3759","at":"2026-12-29T03:28:10.287726+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"9397bcc4bc7bee3e","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"154a5b99465d212e"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/in-doubt/state.events.jsonl', 5, 933557660460329448, 1798514890.3044155, CAST('{"kind":"writes","checkpoint":"1f20337d-f17e-68fd-8000-78fea3b641ec","task":"3bbb62a6-5329-3cdb-689c-861aa6fe30ee","path":"~__pregel_pull, act","at":"2026-12-29T03:28:10.303+00:00","writes":[{"channel":"__error__","index":-1,"value":"TimeoutError(''no answer'')"}],"sum":"405851b8adb97b46"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/in-doubt/state.json', 0, 5634808738793986777, 1798514890.3056302, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "in-doubt",
  "status": "failed",
  "step": 0,
  "saved_at": "2026-12-29T03:28:10.287726+00:00",
  "next": [
    "act"
  ],
  "error": {
    "node": "act",
    "message": "TimeoutError(''no answer'')"
  },
  "values": {},
  "checkpoint": "1f20337d-f17e-68fd-8000-78fea3b641ec",
  "digest": "44136fa355b3678a-7afab1f577a13583"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-after-call/pending_calls.jsonl', 1, 7669404605270926758, 1798514893.9050028, CAST('{"kind":"call","id":"d2b3130cd01d05a07f237793ac0292d3","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"killed-after-call","checkpoint":"1f20337e-13b1-611f-8000-d1d3b8c3ee7f","keys":["f82866b23472a8d56f9c44058da663fe"],"scope":"8eefba38bf7770aba9e1298474f7b211","started_at":"2026-12-29T03:28:13.899+00:00","attempt":1,"at":"2026-12-29T03:28:13.899+00:00","event":1,"sum":"52d2642fbc830081"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-after-call/pending_calls.jsonl', 2, 2084932496153933694, 1798514893.9170928, CAST('{"kind":"call","id":"d2b3130cd01d05a07f237793ac0292d3","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"killed-after-call","checkpoint":"1f20337e-13b1-611f-8000-d1d3b8c3ee7f","keys":["f82866b23472a8d56f9c44058da663fe"],"scope":"8eefba38bf7770aba9e1298474f7b211","started_at":"2026-12-29T03:28:13.899+00:00","attempt":1,"at":"2026-12-29T03:28:13.909+00:00","event":2,"result":"receipt 1 for order-17","sum":"0afe608e82ef26f5"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-after-call/state.events.jsonl', 1, 3487433406320472830, 1798514893.8744907, CAST('{"kind":"thread","thread_id":"killed-after-call","sum":"4a7c61a01d01a950"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-after-call/state.events.jsonl', 2, 1660505125428814268, 1798514893.8746374, CAST('{"kind":"checkpoint","id":"1f20337e-1384-60dc-bfff-5b79af53937c","at":"2026-12-29T03:28:13.855119+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"3fb2e0d6f2940980"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-after-call/state.events.jsonl', 3, 3355477818154848358, 1798514893.882335, CAST('{"kind":"writes","checkpoint":"1f20337e-1384-60dc-bfff-5b79af53937c","task":"31fad97d-1600-cba2-cdf5-3f2501ee8fb7","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:13.873+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"a0107e645e29cf54"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-after-call/state.events.jsonl', 4, 9188022434703510828, 1798514893.887576, CAST('{"kind":"checkpoint","id":"1f20337e-13b1-611f-8000-d1d3b8c3ee7f","parent":"1f20337e-1384-60dc-bfff-5b79af53937c","at":"2026-12-29T03:28:13.873567+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"3fb2e0d6f2940980","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"e5dc0f3ed5b82784"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-after-call/state.json', 0, 8234170580341687154, 1798514893.8903248, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "killed-after-call",
  "status": "pending",
  "step": 0,
  "saved_at": "2026-12-29T03:28:13.873567+00:00",
  "next": [
    "act"
  ],
  "values": {},
  "checkpoint": "1f20337e-13b1-611f-8000-d1d3b8c3ee7f",
  "digest": "44136fa355b3678a-4fbf2ec0bebb8f2c"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-in-call/pending_calls.jsonl', 1, 8587326403352871547, 1798514896.348336, CAST('{"kind":"call","id":"93d3cda96358914b30794b1c5ab89908","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"killed-in-call","checkpoint":"1f20337e-2b2f-6190-8000-13fcd80bd9c8","keys":["59c96654ef56b466dbfcf646699d0dee"],"scope":"646b3080c5d8ba0b811d215ba724251b","started_at":"2026-12-29T03:28:16.345+00:00","attempt":1,"at":"2026-12-29T03:28:16.345+00:00","event":1,"sum":"d813b675b12d8bda"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-in-call/state.events.jsonl', 1, 7883233989292482794, 1798514896.3360171, CAST('{"kind":"thread","thread_id":"killed-in-call","sum":"bc8049dc6b0f50e9"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-in-call/state.events.jsonl', 2, 5067916775381355891, 1798514896.3360925, CAST('{"kind":"checkpoint","id":"1f20337e-2b20-6d1f-bfff-a1fd7a9c69cc","at":"2026-12-29T03:28:16.331076+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"ab42b87a05987516"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-in-call/state.events.jsonl', 3, 125925806976603186, 1798514896.338428, CAST('{"kind":"writes","checkpoint":"1f20337e-2b20-6d1f-bfff-a1fd7a9c69cc","task":"a9df028c-ffad-a068-9c50-64549d055648","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:16.336+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"cf79ba7e363fb386"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-in-call/state.events.jsonl', 4, 7068791830073005468, 1798514896.3385546, CAST('{"kind":"checkpoint","id":"1f20337e-2b2f-6190-8000-13fcd80bd9c8","parent":"1f20337e-2b20-6d1f-bfff-a1fd7a9c69cc","at":"2026-12-29T03:28:16.336920+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"ab42b87a05987516","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"e5cdca88502cc990"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/killed-in-call/state.json', 0, 8702407974284794486, 1798514896.3426795, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "killed-in-call",
  "status": "pending",
  "step": 0,
  "saved_at": "2026-12-29T03:28:16.336920+00:00",
  "next": [
    "act"
  ],
  "values": {},
  "checkpoint": "1f20337e-2b2f-6190-8000-13fcd80bd9c8",
  "digest": "44136fa355b3678a-0c38cb04820ced34"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/node/pending_calls.jsonl', 1, 3274534739587040980, 1798514889.3211749, CAST('{"kind":"call","id":"9c002cd3144abecae13bb1ffa2b7b8f4","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"node","checkpoint":"1f20337d-e7ff-6d46-8000-d9b99ddefa20","keys":["0058bf6dfeeb204a269ea94fe28b90bc"],"scope":"9cbcdef90a9ec13479a0c460f599af20","started_at":"2026-12-29T03:28:09.319+00:00","attempt":1,"at":"2026-12-29T03:28:09.319+00:00","event":1,"sum":"37a26e80204f95d7"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/node/pending_calls.jsonl', 2, 3780373534483199981, 1798514889.3255963, CAST('{"kind":"call","id":"9c002cd3144abecae13bb1ffa2b7b8f4","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"node","checkpoint":"1f20337d-e7ff-6d46-8000-d9b99ddefa20","keys":["0058bf6dfeeb204a269ea94fe28b90bc"],"scope":"9cbcdef90a9ec13479a0c460f599af20","started_at":"2026-12-29T03:28:09.319+00:00","attempt":1,"at":"2026-12-29T03:28:09.323+00:00","event":2,"result":"receipt 1 for order-17","sum":"97619e1985cb0b60"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/node/state.events.jsonl', 1, 5141078695128300007, 1798514889.3131604, CAST('{"kind":"thread","thread_id":"node","sum":"fc902036318357ae"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/node/state.events.jsonl', 2, 8738747329867250878, 1798514889.3132288, CAST('{"kind":"checkpoint","id":"1f20337d-e7ef-6a07-bfff-49a69d20d99e","at":"2026-12-29T03:28:09.285463+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"99d135059799e178"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/node/state.events.jsonl', 3, 2031525947772476324, 1798514889.3134284, CAST('{"kind":"writes","checkpoint":"1f20337d-e7ef-6a07-bfff-49a69d20d99e","task":"16db38df-5596-e07f-c2ca-75fb9b2c2e79","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.291+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"b0eeef64529e6803"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/node/state.events.jsonl', 4, 3001999033703113925, 1798514889.3152578, CAST('{"kind":"checkpoint","id":"1f20337d-e7ff-6d46-8000-d9b99ddefa20","parent":"1f20337d-e7ef-6a07-bfff-49a69d20d99e","at":"2026-12-29T03:28:09.292055+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"99d135059799e178","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"07d5c16203f09886"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/node/state.events.jsonl', 5, 7696371495326658844, 1798514889.3277447, CAST('{"kind":"writes","checkpoint":"1f20337d-e7ff-6d46-8000-d9b99ddefa20","task":"7f175329-1127-28bd-f5a7-fd1570b1e1fc","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.327+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"e35977bc657c811bbf559d2737fdcc8d"}]}}],"sum":"86b2b577b0abd156"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/node/state.json', 0, 1711379205016956187, 1798514889.3294833, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "node",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:09.292055+00:00",
  "next": [
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "id": "e35977bc657c811bbf559d2737fdcc8d",
      "value": "Go on?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-e7ff-6d46-8000-d9b99ddefa20",
  "digest": "44136fa355b3678a-c6c3b44c3b688d63"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/private/pending_calls.jsonl', 1, 8201583002616236539, 1798514890.410794, CAST('{"kind":"call","id":"67e0c5848fdbba5965f8b3a1e1a901ed","tool":"fetch","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"private","checkpoint":"1f20337d-f298-6b2f-8000-20884a23c586","keys":["88c2600eb83a422f1bcc778c3123e10d"],"scope":"77aa92a7265d7d9dd5d7c36e8bcf8306","started_at":"2026-12-29T03:28:10.410+00:00","attempt":1,"at":"2026-12-29T03:28:10.410+00:00","event":1,"sum":"837f0edc312f60d6"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/private/pending_calls.jsonl', 2, 7991976785649059647, 1798514890.4129503, CAST('{"kind":"call","id":"67e0c5848fdbba5965f8b3a1e1a901ed","tool":"fetch","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"private","checkpoint":"1f20337d-f298-6b2f-8000-20884a23c586","keys":["88c2600eb83a422f1bcc778c3123e10d"],"scope":"77aa92a7265d7d9dd5d7c36e8bcf8306","started_at":"2026-12-29T03:28:10.410+00:00","attempt":1,"at":"2026-12-29T03:28:10.411+00:00","event":2,"result":{"private":{"$type":"str","parts":[{"$secret":"c26ed2fde37c55168835"}]}},"private":["result"],"secrets":["c26ed2fde37c55168835"],"sum":"db749c5f6757c0c4"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/private/state.events.jsonl', 1, 5572248670240842049, 1798514890.4054973, CAST('{"kind":"thread","thread_id":"private","sum":"c95cb51aa78af049"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/private/state.events.jsonl', 2, 5721782150187586754, 1798514890.4055865, CAST('{"kind":"checkpoint","id":"1f20337d-f287-6aab-bfff-6d4a40b9f6e8","at":"2026-12-29T03:28:10.396314+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"e024fb9c99074c64"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/private/state.events.jsonl', 3, 4136252130458504233, 1798514890.405721, CAST('{"kind":"writes","checkpoint":"1f20337d-f287-6aab-bfff-6d4a40b9f6e8","task":"883558d7-f34c-1b31-85da-bac2e7353411","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:10.403+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"d56930f5e6f2db19"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/private/state.events.jsonl', 4, 8431373790855352717, 1798514890.408183, CAST('{"kind":"checkpoint","id":"1f20337d-f298-6b2f-8000-20884a23c586","parent":"1f20337d-f287-6aab-bfff-6d4a40b9f6e8","at":"2026-12-29T03:28:10.403288+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"e024fb9c99074c64","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"301fa1321a0913f1"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/private/state.events.jsonl', 5, 285995701819880370, 1798514890.416295, CAST('{"kind":"writes","checkpoint":"1f20337d-f298-6b2f-8000-20884a23c586","task":"5c8df2da-0450-0cad-1624-2019536af9d6","path":"~__pregel_pull, act","at":"2026-12-29T03:28:10.414+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"6a45e7e3eb57ff3610808332482b92dd"}]}}],"sum":"86bdd9e9766d1343"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/private/state.json', 0, 838883161855690991, 1798514890.4186215, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "private",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:10.403288+00:00",
  "next": [
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "id": "6a45e7e3eb57ff3610808332482b92dd",
      "value": "Go on?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-f298-6b2f-8000-20884a23c586",
  "digest": "44136fa355b3678a-e2565e60e8b132b8"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/refused/pending_calls.jsonl', 1, 3777061703150308472, 1798514890.2442465, CAST('{"kind":"call","id":"f132d46e1718ba05ef816ec4995c45ab","tool":"pay_or_retry","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"refused","checkpoint":"1f20337d-f0f1-69d8-8000-92d789c28986","keys":["16d876633dfd927d65aaa54ec96d43c5"],"scope":"2a7e5b31dc7079867b7ef89922a13793","started_at":"2026-12-29T03:28:10.243+00:00","attempt":1,"at":"2026-12-29T03:28:10.243+00:00","event":1,"sum":"4d234b0befe15925"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/refused/pending_calls.jsonl', 2, 8317449283702366225, 1798514890.2579744, CAST('{"kind":"call","id":"f132d46e1718ba05ef816ec4995c45ab","tool":"pay_or_retry","status":"failed","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"refused","checkpoint":"1f20337d-f0f1-69d8-8000-92d789c28986","keys":["16d876633dfd927d65aaa54ec96d43c5"],"scope":"2a7e5b31dc7079867b7ef89922a13793","started_at":"2026-12-29T03:28:10.243+00:00","attempt":1,"at":"2026-12-29T03:28:10.255+00:00","event":2,"error":"ConnectionRefusedError(''closed'')","sum":"50f0120218c092c5"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/refused/state.events.jsonl', 1, 4434524508627616038, 1798514890.225996, CAST('{"kind":"thread","thread_id":"refused","sum":"0ab400baeb209934"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/refused/state.events.jsonl', 2, 6431122254666555891, 1798514890.2260444, CAST('{"kind":"checkpoint","id":"1f20337d-f0e3-6d4e-bfff-d30f74721dcf","at":"2026-12-29T03:28:10.224350+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"10edeaefeb0d79ce"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/refused/state.events.jsonl', 3, 4535834842681510618, 1798514890.2324643, CAST('{"kind":"writes","checkpoint":"1f20337d-f0e3-6d4e-bfff-d30f74721dcf","task":"a9117c5b-850c-314b-0578-6c78ac314818","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:10.229+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"75c3cc00b5dbb2d5"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/refused/state.events.jsonl', 4, 700779739045642737, 1798514890.232551, CAST('{"kind":"checkpoint","id":"1f20337d-f0f1-69d8-8000-92d789c28986","parent":"1f20337d-f0e3-6d4e-bfff-d30f74721dcf","at":"2026-12-29T03:28:10.229997+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"10edeaefeb0d79ce","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"3a30021766f0d8cb"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/refused/state.events.jsonl', 5, 8496888534609807563, 1798514890.260435, CAST('{"kind":"writes","checkpoint":"1f20337d-f0f1-69d8-8000-92d789c28986","task":"0f33bddd-f01f-8fe3-9d4e-1d8f23c58bbd","path":"~__pregel_pull, act","at":"2026-12-29T03:28:10.259+00:00","writes":[{"channel":"__error__","index":-1,"value":"ConnectionRefusedError(''closed'')"}],"sum":"1a3cfb8deefe7756"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/refused/state.json', 0, 4512076222041231217, 1798514890.2645416, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "refused",
  "status": "failed",
  "step": 0,
  "saved_at": "2026-12-29T03:28:10.229997+00:00",
  "next": [
    "act"
  ],
  "error": {
    "node": "act",
    "message": "ConnectionRefusedError(''closed'')"
  },
  "values": {},
  "checkpoint": "1f20337d-f0f1-69d8-8000-92d789c28986",
  "digest": "44136fa355b3678a-3d483c9b36787a85"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/secret/pending_calls.jsonl', 1, 915292201974940736, 1798514889.7650325, CAST('{"kind":"call","id":"ec58a007c363699e8b03b9bff11009ca","tool":"fetch","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"secret","checkpoint":"1f20337d-ec44-6048-8000-2633d1f14625","keys":["b553ba7dfb4a4816435ed2bae9660bb1"],"scope":"90097679957e97ff1e1872a4d617c287","started_at":"2026-12-29T03:28:09.756+00:00","attempt":1,"at":"2026-12-29T03:28:09.756+00:00","event":1,"sum":"459fc272bb2afe4d"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/secret/pending_calls.jsonl', 2, 1543883299518796461, 1798514889.76818, CAST('{"kind":"call","id":"ec58a007c363699e8b03b9bff11009ca","tool":"fetch","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"secret","checkpoint":"1f20337d-ec44-6048-8000-2633d1f14625","keys":["b553ba7dfb4a4816435ed2bae9660bb1"],"scope":"90097679957e97ff1e1872a4d617c287","started_at":"2026-12-29T03:28:09.756+00:00","attempt":1,"at":"2026-12-29T03:28:09.766+00:00","event":2,"result":{"$type":"str","parts":["Use ",{"$secret":"03d9bface93f9995c087"}]},"secrets":["03d9bface93f9995c087"],"sum":"9f0ca3b820eb48ad"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/secret/state.events.jsonl', 1, 2478064474064517469, 1798514889.7417448, CAST('{"kind":"thread","thread_id":"secret","sum":"bd2cffb93499dc48"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/secret/state.events.jsonl', 2, 3857946130321294043, 1798514889.7417963, CAST('{"kind":"checkpoint","id":"1f20337d-ec3c-6463-bfff-870b174d1c4d","at":"2026-12-29T03:28:09.736290+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"3a67973e77375e7b"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/secret/state.events.jsonl', 3, 6364508451464502364, 1798514889.7418656, CAST('{"kind":"writes","checkpoint":"1f20337d-ec3c-6463-bfff-870b174d1c4d","task":"9d10934b-68fd-2124-155f-f14349e924c3","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.738+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"2c77e1ca208a3a1f"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/secret/state.events.jsonl', 4, 6878736875636708128, 1798514889.74803, CAST('{"kind":"checkpoint","id":"1f20337d-ec44-6048-8000-2633d1f14625","parent":"1f20337d-ec3c-6463-bfff-870b174d1c4d","at":"2026-12-29T03:28:09.739460+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"3a67973e77375e7b","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"cb7f65850c83fecd"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/secret/state.events.jsonl', 5, 8669020824654218558, 1798514889.7829907, CAST('{"kind":"writes","checkpoint":"1f20337d-ec44-6048-8000-2633d1f14625","task":"ef79745c-2b8a-ff1d-b497-de5cb0315a66","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.782+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"70d172210c13ca0752fb91ff45d15248"}]}}],"sum":"1aefd0483dea26a5"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/secret/state.json', 0, 8051165712925755108, 1798514889.7889953, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "secret",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:09.739460+00:00",
  "next": [
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "id": "70d172210c13ca0752fb91ff45d15248",
      "value": "Go on?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-ec44-6048-8000-2633d1f14625",
  "digest": "44136fa355b3678a-d1b01ffed7c0e639"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/settled/pending_calls.jsonl', 1, 2383849566811426441, 1798514890.3403447, CAST('{"kind":"call","id":"ab03b2543d940ea243475765b4746447","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"settled","checkpoint":"1f20337d-f1e9-6773-8000-f227532adb93","keys":["38782320fe60cb58c3bca3ffa35c60b3"],"scope":"3e18e063db2a31ca47a05d0dea244e8d","started_at":"2026-12-29T03:28:10.339+00:00","attempt":1,"at":"2026-12-29T03:28:10.339+00:00","event":1,"sum":"f2a8cd71122f5557"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/settled/pending_calls.jsonl', 2, 7724891927768924085, 1798514890.3423717, CAST('{"kind":"call","id":"ab03b2543d940ea243475765b4746447","tool":"pay","status":"in_doubt","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"settled","checkpoint":"1f20337d-f1e9-6773-8000-f227532adb93","keys":["38782320fe60cb58c3bca3ffa35c60b3"],"scope":"3e18e063db2a31ca47a05d0dea244e8d","started_at":"2026-12-29T03:28:10.339+00:00","attempt":1,"at":"2026-12-29T03:28:10.341+00:00","event":2,"error":"TimeoutError(''no answer'')","sum":"66e95b09046bcb68"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/settled/pending_calls.jsonl', 3, 7148166960329843340, 1798514890.3666582, CAST('{"kind":"call","id":"ab03b2543d940ea243475765b4746447","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"settled","checkpoint":"1f20337d-f1e9-6773-8000-f227532adb93","keys":["38782320fe60cb58c3bca3ffa35c60b3"],"scope":"3e18e063db2a31ca47a05d0dea244e8d","started_at":"2026-12-29T03:28:10.339+00:00","attempt":1,"at":"2026-12-29T03:28:10.364+00:00","event":3,"error":"TimeoutError(''no answer'')","result":"receipt from the bank","unclaimed":true,"settled_by":"support desk","sum":"78fa36b05b3e4af9"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/settled/state.events.jsonl', 1, 4211450372650425310, 1798514890.3310301, CAST('{"kind":"thread","thread_id":"settled","sum":"b26d554ef8f4f7d1"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/settled/state.events.jsonl', 2, 7152341786133572678, 1798514890.331105, CAST('{"kind":"checkpoint","id":"1f20337d-f1de-69e6-bfff-6e72d90f8964","at":"2026-12-29T03:28:10.327034+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"1c329ddd18e7d86b"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/settled/state.events.jsonl', 3, 1470879940155730156, 1798514890.3311658, CAST('{"kind":"writes","checkpoint":"1f20337d-f1de-69e6-bfff-6e72d90f8964","task":"3927b874-af1b-2c35-10a0-179964c063f8","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:10.329+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"4f829fde7aec1f8a"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/settled/state.events.jsonl', 4, 9112290295453255821, 1798514890.3367093, CAST('{"kind":"checkpoint","id":"1f20337d-f1e9-6773-8000-f227532adb93","parent":"1f20337d-f1de-69e6-bfff-6e72d90f8964","at":"2026-12-29T03:28:10.331499+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"1c329ddd18e7d86b","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"3488563c0eaca6f3"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/settled/state.events.jsonl', 5, 6992017546266217848, 1798514890.3442502, CAST('{"kind":"writes","checkpoint":"1f20337d-f1e9-6773-8000-f227532adb93","task":"e7b42d3e-d904-ef82-d768-3edca20b736b","path":"~__pregel_pull, act","at":"2026-12-29T03:28:10.343+00:00","writes":[{"channel":"__error__","index":-1,"value":"TimeoutError(''no answer'')"}],"sum":"64fde90bfa80f54e"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/settled/state.json', 0, 7207839874571402354, 1798514890.3451426, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "settled",
  "status": "failed",
  "step": 0,
  "saved_at": "2026-12-29T03:28:10.331499+00:00",
  "next": [
    "act"
  ],
  "error": {
    "node": "act",
    "message": "TimeoutError(''no answer'')"
  },
  "values": {},
  "checkpoint": "1f20337d-f1e9-6773-8000-f227532adb93",
  "digest": "44136fa355b3678a-368eac42e338acb1"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/pending_calls.jsonl', 1, 2278223220436925866, 1798514889.4309306, CAST('{"kind":"call","id":"77ce446814f791a7927204fb11006453","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"subgraph","checkpoint":"1f20337d-e93b-697c-8000-83ab727e74e2","ns":"inner:e9a29296-b575-c2b5-59bb-b10c1f1c736f","parents":{"":"1f20337d-e91e-6114-8000-dba6ef6d2071"},"keys":["7ee6cfa3c120fd0b306a5719a884cc3a"],"scope":"14f475d33162d0f4aa6ec7ef1c9e9c3f","started_at":"2026-12-29T03:28:09.429+00:00","attempt":1,"at":"2026-12-29T03:28:09.429+00:00","event":1,"sum":"69ac96a48d550199"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/pending_calls.jsonl', 2, 2820047755854291925, 1798514889.437494, CAST('{"kind":"call","id":"77ce446814f791a7927204fb11006453","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"subgraph","checkpoint":"1f20337d-e93b-697c-8000-83ab727e74e2","ns":"inner:e9a29296-b575-c2b5-59bb-b10c1f1c736f","parents":{"":"1f20337d-e91e-6114-8000-dba6ef6d2071"},"keys":["7ee6cfa3c120fd0b306a5719a884cc3a"],"scope":"14f475d33162d0f4aa6ec7ef1c9e9c3f","started_at":"2026-12-29T03:28:09.429+00:00","attempt":1,"at":"2026-12-29T03:28:09.433+00:00","event":2,"result":"receipt 1 for order-17","sum":"513b7514e996c45a"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.events.jsonl', 1, 5737502642240023207, 1798514889.4104285, CAST('{"kind":"thread","thread_id":"subgraph","sum":"523153c74d2612d9"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.events.jsonl', 2, 7574164563289933056, 1798514889.410463, CAST('{"kind":"checkpoint","id":"1f20337d-e903-6481-bfff-b700796c9688","at":"2026-12-29T03:28:09.398368+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"075f7b3d9b91615b"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.events.jsonl', 3, 7717096960868060228, 1798514889.4105592, CAST('{"kind":"writes","checkpoint":"1f20337d-e903-6481-bfff-b700796c9688","task":"1373956f-ef17-f0a2-d443-5b9fe8043526","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.403+00:00","writes":[{"channel":"branch:to:inner","value":null}],"sum":"e425107215cc1525"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.events.jsonl', 4, 742505513887911552, 1798514889.4153454, CAST('{"kind":"checkpoint","id":"1f20337d-e91e-6114-8000-dba6ef6d2071","parent":"1f20337d-e903-6481-bfff-b700796c9688","at":"2026-12-29T03:28:09.409327+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["inner"],"base":"075f7b3d9b91615b","values":{"set":{"branch:to:inner":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:inner":2},"updated_channels":["branch:to:inner"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"b5fca3cbf74f0a86"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.events.jsonl', 5, 7972632888097162042, 1798514889.4153953, CAST('{"kind":"checkpoint","id":"1f20337d-e929-685b-bfff-ec3f02a2bb7f","ns":"inner:e9a29296-b575-c2b5-59bb-b10c1f1c736f","at":"2026-12-29T03:28:09.414031+00:00","metadata":{"source":"input","step":-1,"parents":{"":"1f20337d-e91e-6114-8000-dba6ef6d2071"}},"next":["__start__"],"base":"b5fca3cbf74f0a86","values":{"set":{"__start__":{"results":[]}},"remove":["branch:to:inner"]},"graph":{"set":{"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"9e3f3e2eeb908eb9"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.events.jsonl', 6, 6226453497037451760, 1798514889.4227707, CAST('{"kind":"writes","checkpoint":"1f20337d-e929-685b-bfff-ec3f02a2bb7f","ns":"inner:e9a29296-b575-c2b5-59bb-b10c1f1c736f","task":"3b0f8afa-67b3-9d93-b056-b10164f38de9","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.421+00:00","writes":[{"channel":"results","value":[]},{"channel":"branch:to:act","value":null}],"sum":"38a939e84825c46c"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.events.jsonl', 7, 1164038081270987145, 1798514889.4230187, CAST('{"kind":"checkpoint","id":"1f20337d-e93b-697c-8000-83ab727e74e2","ns":"inner:e9a29296-b575-c2b5-59bb-b10c1f1c736f","parent":"1f20337d-e929-685b-bfff-ec3f02a2bb7f","at":"2026-12-29T03:28:09.421422+00:00","metadata":{"source":"loop","step":0,"parents":{"":"1f20337d-e91e-6114-8000-dba6ef6d2071"}},"next":["act"],"base":"9e3f3e2eeb908eb9","values":{"set":{"results":[],"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"results":2,"branch:to:act":2},"updated_channels":["branch:to:act","results"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"ec50cded126fcaf9"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.events.jsonl', 8, 430989969818146338, 1798514889.456038, CAST('{"kind":"writes","checkpoint":"1f20337d-e93b-697c-8000-83ab727e74e2","ns":"inner:e9a29296-b575-c2b5-59bb-b10c1f1c736f","task":"068bc747-ca64-bd3f-876e-4e46495f1b6e","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.455+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"aa8078e7a36f0c634f9a75988582ec11"}]}}],"sum":"56978bae8fe2849d"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.events.jsonl', 9, 189692362240452831, 1798514889.4623716, CAST('{"kind":"writes","checkpoint":"1f20337d-e91e-6114-8000-dba6ef6d2071","task":"e9a29296-b575-c2b5-59bb-b10c1f1c736f","path":"~__pregel_pull, inner","at":"2026-12-29T03:28:09.461+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"aa8078e7a36f0c634f9a75988582ec11"}]}}],"sum":"ba5fe8f5944c0d26"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/subgraph/state.json', 0, 8198231042207983103, 1798514889.4648736, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "subgraph",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:09.409327+00:00",
  "next": [
    "inner"
  ],
  "interrupts": [
    {
      "node": "inner",
      "id": "aa8078e7a36f0c634f9a75988582ec11",
      "value": "Go on?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-e91e-6114-8000-dba6ef6d2071",
  "digest": "44136fa355b3678a-70b9f3c79e593b69"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/pending_calls.jsonl', 1, 7931860657165047867, 1798514889.3599546, CAST('{"kind":"call","id":"3da1d5bd2da3d2d0ea845ff85af86497","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"twice","checkpoint":"1f20337d-e887-619d-8000-27993b63b9a4","keys":["ae7a9ea22b25e3ce30b3eae9f7c38224"],"scope":"d5a630c502a3520fd07a07f5123c7986","started_at":"2026-12-29T03:28:09.359+00:00","attempt":1,"at":"2026-12-29T03:28:09.359+00:00","event":1,"sum":"7007a1698794855a"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/pending_calls.jsonl', 2, 5714568812448587919, 1798514889.3658595, CAST('{"kind":"call","id":"3da1d5bd2da3d2d0ea845ff85af86497","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"twice","checkpoint":"1f20337d-e887-619d-8000-27993b63b9a4","keys":["ae7a9ea22b25e3ce30b3eae9f7c38224"],"scope":"d5a630c502a3520fd07a07f5123c7986","started_at":"2026-12-29T03:28:09.359+00:00","attempt":1,"at":"2026-12-29T03:28:09.361+00:00","event":2,"result":"receipt 1 for order-17","sum":"fe10469505237bfe"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/pending_calls.jsonl', 3, 5277105184326962719, 1798514889.368726, CAST('{"kind":"call","id":"267e625bc684f0aea58f983f324521a2","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"twice","checkpoint":"1f20337d-e887-619d-8000-27993b63b9a4","keys":["2ede086166fa5b31ac924e7280ef8271"],"scope":"d5a630c502a3520fd07a07f5123c7986","started_at":"2026-12-29T03:28:09.367+00:00","attempt":1,"at":"2026-12-29T03:28:09.367+00:00","event":1,"sum":"67439d7fd8b4eb2b"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/pending_calls.jsonl', 4, 5388410049486023761, 1798514889.3723254, CAST('{"kind":"call","id":"267e625bc684f0aea58f983f324521a2","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"twice","checkpoint":"1f20337d-e887-619d-8000-27993b63b9a4","keys":["2ede086166fa5b31ac924e7280ef8271"],"scope":"d5a630c502a3520fd07a07f5123c7986","started_at":"2026-12-29T03:28:09.367+00:00","attempt":1,"at":"2026-12-29T03:28:09.370+00:00","event":2,"result":"receipt 2 for order-17","sum":"4cfe878efaebafbc"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/state.events.jsonl', 1, 185758933435402581, 1798514889.3443923, CAST('{"kind":"thread","thread_id":"twice","sum":"5f77a82081773382"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/state.events.jsonl', 2, 7076912632665838251, 1798514889.3444264, CAST('{"kind":"checkpoint","id":"1f20337d-e87b-6cba-bfff-3aaf1b708d79","at":"2026-12-29T03:28:09.342873+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"a43e9f730435c590"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/state.events.jsonl', 3, 1797225212340934241, 1798514889.348548, CAST('{"kind":"writes","checkpoint":"1f20337d-e87b-6cba-bfff-3aaf1b708d79","task":"43fdff3c-9ca3-f3d9-0131-7a78508fc597","path":"~__pregel_pull, __start__","at":"2026-12-29T03:28:09.347+00:00","writes":[{"channel":"branch:to:act","value":null}],"sum":"8abc86d1cb453f8b"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/state.events.jsonl', 4, 8675077936393124740, 1798514889.348594, CAST('{"kind":"checkpoint","id":"1f20337d-e887-619d-8000-27993b63b9a4","parent":"1f20337d-e87b-6cba-bfff-3aaf1b708d79","at":"2026-12-29T03:28:09.347508+00:00","metadata":{"source":"loop","step":0,"parents":{}},"next":["act"],"base":"a43e9f730435c590","values":{"set":{"branch:to:act":null},"remove":["__start__"]},"graph":{"set":{"channel_versions":{"__start__":2,"branch:to:act":2},"updated_channels":["branch:to:act"]},"change":{"versions_seen":{"set":{"__start__":{"__start__":1}}}}},"sum":"90e5647858241445"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/state.events.jsonl', 5, 906470226262809767, 1798514889.3773508, CAST('{"kind":"writes","checkpoint":"1f20337d-e887-619d-8000-27993b63b9a4","task":"8374228d-7107-321d-dbac-17b9f76d2e64","path":"~__pregel_pull, act","at":"2026-12-29T03:28:09.374+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"1a3e118a641820e549a1dedb56ee1cdb"}]}}],"sum":"ea984fbab422d4e7"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/twice/state.json', 0, 6862840808195186225, 1798514889.3812394, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "twice",
  "status": "interrupted",
  "step": 0,
  "saved_at": "2026-12-29T03:28:09.347508+00:00",
  "next": [
    "act"
  ],
  "interrupts": [
    {
      "node": "act",
      "id": "1a3e118a641820e549a1dedb56ee1cdb",
      "value": "Go on?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-e887-619d-8000-27993b63b9a4",
  "digest": "44136fa355b3678a-30d59c2daedfad19"
}
' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/workflow/pending_calls.jsonl', 1, 6288795660531530204, 1798514889.6009073, CAST('{"kind":"call","id":"ec3057df14259c29c6119d753787cdf7","tool":"pay","status":"started","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"workflow","checkpoint":"1f20337d-eacf-6d8d-bfff-22f69c572677","keys":["2558a3c10e76ef9ae067fe1ba1442f8b"],"scope":"cdac0c41c4c63dea0781e6386c0b437d","started_at":"2026-12-29T03:28:09.598+00:00","attempt":1,"at":"2026-12-29T03:28:09.598+00:00","event":1,"sum":"57fa83bf00e47a33"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/workflow/pending_calls.jsonl', 2, 2085442907456262659, 1798514889.60893, CAST('{"kind":"call","id":"ec3057df14259c29c6119d753787cdf7","tool":"pay","status":"done","args":{"order":"order-17"},"args_hash":"d21a4f2718a3e960","thread_id":"workflow","checkpoint":"1f20337d-eacf-6d8d-bfff-22f69c572677","keys":["2558a3c10e76ef9ae067fe1ba1442f8b"],"scope":"cdac0c41c4c63dea0781e6386c0b437d","started_at":"2026-12-29T03:28:09.598+00:00","attempt":1,"at":"2026-12-29T03:28:09.605+00:00","event":2,"result":"receipt 1 for order-17","sum":"ccdf360a2c53e662"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/workflow/state.events.jsonl', 1, 8548483458998666490, 1798514889.5884736, CAST('{"kind":"thread","thread_id":"workflow","sum":"ca4439640a7f7d33"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/workflow/state.events.jsonl', 2, 6652113741419455550, 1798514889.5885067, CAST('{"kind":"checkpoint","id":"1f20337d-eacf-6d8d-bfff-22f69c572677","at":"2026-12-29T03:28:09.587021+00:00","metadata":{"source":"input","step":-1,"parents":{}},"next":["__start__"],"values":{"set":{"__start__":{}}},"graph":{"set":{"v":4,"channel_versions":{"__start__":1},"versions_seen":{"__input__":{}},"updated_channels":["__start__"]}},"sum":"445b122bf3ac2414"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/workflow/state.events.jsonl', 3, 4823045730958522944, 1798514889.6149762, CAST('{"kind":"writes","checkpoint":"1f20337d-eacf-6d8d-bfff-22f69c572677","task":"cba254b1-79e7-07ad-2591-2dec5fc29ee8","path":"~__pregel_push, ~__pregel_pull, main, 0000000000, 0000000001","at":"2026-12-29T03:28:09.613+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"3103c32fdd2878a27c7256f1484d1eec"}]}}],"sum":"815515ae2a171e7d"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/workflow/state.events.jsonl', 4, 6669856103926774135, 1798514889.6150556, CAST('{"kind":"writes","checkpoint":"1f20337d-eacf-6d8d-bfff-22f69c572677","task":"149694d9-dadf-5582-0ccb-943c5e3498c2","path":"~__pregel_pull, main","at":"2026-12-29T03:28:09.614+00:00","writes":[{"channel":"__interrupt__","index":-3,"value":{"$type":"tuple","items":[{"$type":"interrupt","value":"Go on?","id":"3103c32fdd2878a27c7256f1484d1eec"}]}}],"sum":"819431c7c76bdfb0"}' AS BLOB));
INSERT INTO repo_checkpointer VALUES ('threads/workflow/state.json', 0, 8354452142182750947, 1798514889.6159945, CAST('{
  "$schema": "../../schemas/snapshot.schema.json",
  "thread_id": "workflow",
  "status": "interrupted",
  "step": -1,
  "saved_at": "2026-12-29T03:28:09.587021+00:00",
  "next": [
    "__start__"
  ],
  "interrupts": [
    {
      "node": "main",
      "id": "3103c32fdd2878a27c7256f1484d1eec",
      "value": "Go on?"
    }
  ],
  "values": {},
  "checkpoint": "1f20337d-eacf-6d8d-bfff-22f69c572677",
  "digest": "44136fa355b3678a-6c41e8c83dfbbf4f"
}
' AS BLOB));
COMMIT;
