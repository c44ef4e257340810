//! Today's follower on the note that commit 199ed2f left in Redis, as in an upgrade.

use testbed::eventually;

use crate::fleet::Fleet;

/// As it was recorded. Never change it: a later format adds a sample.
const NOTE: &str = r#""0/1523300\n1 16384 16390 825b4f7a9a4dc2640ae5f1b9ced578f824e417c65061ff9a66a70a9009638f30 \"cocache:product:\" the cache \"product\", by \"{id}\" of [\"id\"]\n1 16384 16390 825b4f7a9a4dc2640ae5f1b9ced578f824e417c65061ff9a66a70a9009638f30 \"\" the tags of the kind \"seller\", by \"{seller_id}\" of [\"seller_id\"]""#;
/// What the note has of the server that it was recorded on: the position, and then the timeline and
/// the ids of the table, its entry in the publication and its files.
const POSITION: &str = "0/1523300";
const TABLE: &str =
    "1 16384 16390 825b4f7a9a4dc2640ae5f1b9ced578f824e417c65061ff9a66a70a9009638f30";

#[tokio::test]
async fn a_follower_goes_on_from_the_note_of_format_2_and_clears_nothing() {
    let fleet = Fleet::start().await;
    fleet.follow().await.stop().await;
    let system = fleet.postgres.psql("SELECT system_identifier FROM pg_control_system()");
    let key = format!("cocache::follower:{system}:cocache");
    let own: String = fleet.redis.query(&["GET", &key]);
    let (position, rules) = own.trim_matches('"').split_once("\\n").unwrap();
    let table = rules.split(' ').take(4).collect::<Vec<_>>().join(" ");
    fleet.redis.run(&["SET", &key, &NOTE.replace(POSITION, position).replace(TABLE, &table)]);

    fleet.run("UPDATE products SET price = price + 1").await;
    let follower = fleet.follow().await;
    eventually("it is done", async || follower.status().commits == 1).await;
    assert_eq!(follower.status().clears, 0);
}
