//! What the connector has stored must open in every later version. A sink's state is that of `delivery`.

use plimsoll_engine::source::Bookmarks;

use super::extent_file;
use super::native::TopicId;
use super::positions::{Bookmark, Extent, Plan};
use super::source::plan_of;
use super::topics::{PartitionId, Topics};
use crate::table::TableSpec;

fn table(more: &[(&str, &str)]) -> TableSpec {
    let usual =
        [("connector", "kafka"), ("properties.bootstrap.servers", "broker.invalid"), ("format", "csv")];
    TableSpec::with_options(&[usual.as_slice(), more].concat())
}

/// Each partition's topic, number, next offset and bound.
fn entries(plan: &Plan) -> Vec<(&str, i32, i64, Option<i64>)> {
    plan.iter().map(|(id, at)| (id.topic.as_str(), id.number, at.next, at.bound)).collect()
}

#[test]
fn bookmarks_are_read() {
    let bookmarks = Bookmarks::from([
        ("a partition 0".to_owned(), b"\xd8\x04\x00".to_vec()),
        ("b partition 12".to_owned(), b"\x0e\x01\xb0\x09".to_vec()),
    ]);
    assert_eq!(entries(&plan_of(&bookmarks).unwrap()), [("a", 0, 300, None), ("b", 12, 7, Some(600))]);
    assert_eq!(PartitionId { topic: "b".into(), number: 12 }.to_string(), "b partition 12");
}

#[test]
fn a_bookmark_has_its_topic_in_a_trailer() {
    let bookmark = Bookmark { next: 300, bound: None, topic_id: TopicId::new(5), is_deleted: true };
    assert_eq!(bookmark.encode(), b"\xd8\x04\x00\x01\x05\x01");
    assert_eq!(Bookmark::decode(&bookmark.encode()), Ok(bookmark));
    assert_eq!(Bookmark::decode(b"\xd8\x04\x00"), Ok(Bookmark { next: 300, ..Bookmark::default() }));
}

#[test]
fn the_file_of_a_bounded_read_is_read() {
    const ASKED: &str = "Kafka topic a from earliest-offset to latest-offset";
    // One partition: its topic, its number, and its bookmark.
    let kept = [b"\x33".as_slice(), ASKED.as_bytes(), b"\x01\x01a\x04\xd8\x04\x01\xb0\x09"].concat();
    let state = tempfile::tempdir().unwrap();
    let (folder, other) = (state.path(), state.path().join("other"));
    std::fs::write(folder.join("extent"), &kept).unwrap();
    let mut plan = extent_file::read(folder, ASKED).unwrap().unwrap();
    assert_eq!(entries(&plan), [("a", 2, 300, Some(600))]);
    assert!(extent_file::read(folder, "something else").unwrap().is_none());

    assert!(extent_file::read(&other, ASKED).unwrap().is_none());
    plan.values_mut().for_each(|bookmark| bookmark.topic_id = TopicId::new(u128::MAX));
    extent_file::write(&other, ASKED, &plan).unwrap();
    assert_eq!(extent_file::read(&other, ASKED).unwrap(), Some(plan));
    std::fs::write(other.join("extent"), "").unwrap();
    assert!(extent_file::read(&other, ASKED).unwrap_err().to_string().contains("extent is damaged"));
}

/// That file counts only while the words for the extent are those that it holds.
#[test]
fn the_words_for_an_extent_stay_the_same() {
    let words = |more: &[(&str, &str)]| {
        let options = table(&[[("topic", "a")].as_slice(), more].concat()).options;
        Extent::from_options(&options, &Topics::from_options(&options).unwrap()).unwrap().to_string()
    };
    assert_eq!(words(&[("scan.bounded.mode", "latest-offset")]), "from earliest-offset to latest-offset");
    assert_eq!(
        words(&[
            ("properties.group.id", "g"),
            ("scan.bounded.mode", "timestamp"),
            ("scan.bounded.timestamp-millis", "5"),
        ]),
        "from group-offsets to timestamp 5"
    );
    assert_eq!(
        words(&[
            ("properties.group.id", "g"),
            ("properties.auto.offset.reset", "latest"),
            ("scan.bounded.mode", "group-offsets")
        ]),
        "from group-offsets or else latest-offset to group-offsets"
    );
    assert_eq!(
        words(&[
            ("scan.bounded.mode", "specific-offsets"),
            ("scan.bounded.specific-offsets", "partition:1,offset:7; partition:0,offset:42"),
        ]),
        "from earliest-offset to partition:0,offset:42;partition:1,offset:7 or else latest-offset"
    );
}

#[test]
fn the_words_by_which_a_checkpoint_knows_a_table_stay_the_same() {
    assert_eq!(table(&[("topic", "b;a")]).describe_source(), "Kafka topic a;b");
    let bounded = table(&[("topic-pattern", "a.*"), ("scan.bounded.mode", "latest-offset")]);
    assert_eq!(bounded.describe_source(), "Kafka topics matching a.*, bounded");
    assert_eq!(table(&[("topic", "a")]).describe_sink(), "Kafka topic a");
}
