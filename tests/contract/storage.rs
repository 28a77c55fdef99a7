//! What copying assumes of a store: local folders beside the in-memory metastore, and HDFS beside Hive.

use futures::{StreamExt, TryStreamExt, stream};
use hivereplay::error::ErrorKind;
use hivereplay::storage::{Entry, single_chunk};

use crate::site::Site;

pub async fn files_are_written_listed_and_read_under_their_exact_names(site: Site) {
    let (storage, folder) = (&site.writer.storage, site.writer.root.join(&site.database).join("day=a b%3A%25é"));
    let large: Vec<u8> = (0..3_000_001).map(|_| fastrand::u8(..)).collect();
    storage.write(&folder.join("large"), single_chunk("to be replaced")).await.unwrap();
    let pieces: Vec<_> = large.chunks(70_000).map(|piece| Ok(piece.to_vec().into())).collect();
    storage.write(&folder.join("large"), stream::iter(pieces).boxed()).await.unwrap();
    storage.write(&folder.join("inner/empty"), stream::empty().boxed()).await.unwrap();

    let mut entries = storage.list(&folder).await.unwrap();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    assert_eq!(
        entries,
        [Entry { name: "inner".into(), length: None }, Entry { name: "large".into(), length: Some(3_000_001) }]
    );
    for (name, content) in [("large", large), ("inner/empty", Vec::new())] {
        let chunks: Vec<_> = storage.read(&folder.join(name)).await.unwrap().try_collect().await.unwrap();
        assert!(chunks.concat() == content, "{name} reads differently");
    }
}

pub async fn only_what_is_absent_is_not_found(site: Site) {
    let (storage, folder) = (&site.writer.storage, site.writer.root.join(&site.database));
    assert_eq!(storage.list(&folder).await.unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(storage.read(&folder.join("file")).await.err().unwrap().kind, ErrorKind::NotFound);
    storage.remove(&folder).await.unwrap();

    storage.write(&folder.join("file"), single_chunk("row")).await.unwrap();
    assert_eq!(
        storage.write(&folder.join("file/below"), single_chunk("row")).await.unwrap_err().kind,
        ErrorKind::Refused
    );
    storage.remove(&folder).await.unwrap();
    assert_eq!(storage.list(&folder).await.unwrap_err().kind, ErrorKind::NotFound);
}
