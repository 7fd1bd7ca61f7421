// The parts of the service's replies that the page reads. schemas.py describes each field.

declare const niivue: typeof import("@niivue/niivue");
type NVImage = import("@niivue/niivue").NVImage;

interface EncodedFile {
  format: "png" | "tiff" | "nifti" | "dicom";
  base64: string;
}

interface Size {
  voxels: number;
  volume_ml: number | null;
  area_mm2: number | null;
}

interface RegionMeasures extends Size {
  count: number;
  longest_diameter_mm: number | null;
  longest_diameter_px: number | null;
}

interface LesionMeasures extends Size {
  number: number;
  side: "left" | "right" | "both" | null;
  centre_voxel: number[];
  centre_ras_mm: number[] | null;
  long_axis_mm: number | null;
  short_axis_mm: number | null;
}

interface Measured {
  mask: EncodedFile & { labels: Record<string, string> };
  lesions: Record<string, RegionMeasures>;
  each_lesion: Record<string, LesionMeasures[]>;
}

interface View {
  channels: { name: string; window: [number, number]; file: EncodedFile }[];
  picture: EncodedFile | null;
  mask: EncodedFile | null;
  maps: Record<string, EncodedFile>;
  oriented: boolean;
  in_pixels: boolean;
  midline: number[] | null;
}

interface Answer extends Partial<Measured> {
  input: string;
  version: string;
  label: string | null;
  probabilities: Record<string, number> | null;
  members: Record<string, number>;
  uncertainty: number;
  unfamiliar: boolean;
  needs_review: boolean;
  review_reasons: string[];
  notes: string[];
  repairs: string[];
  reference?: string | null;
  chosen_series?: { sequence: string; series: string; reason: string }[];
  missing_sequences?: string[];
  not_assessable?: Record<string, string>;
  expected_dice?: number | null;
  dicom_seg?: EncodedFile;
  dicom_report?: EncodedFile;
  rtstruct?: EncodedFile;
  dicom_seg_problem?: string;
  explanation: {
    nearest: { label: string; distance: number; picture: string | null }[];
    view: View;
  };
}

interface Unanswered {
  input: string;
  cause: string;
}

interface JobState {
  id: string;
  state: "running" | "done" | "failed";
  progress: number;
  cause?: string;
  version?: string;
  results?: (Answer | Unanswered)[];
  skipped?: Unanswered[];
}

interface Scheme {
  name: string;
  labels: Record<string, string>;
  regions: Record<string, number[]>;
}

interface ModelInformation {
  version: string;
  max_upload_bytes: number;
  max_scans: number;
  tasks: {
    outputs: string[];
    dimensions: number;
    channels: string[];
    any_subset: boolean;
    scheme: Scheme | null;
  }[];
}

/** A file's path in a zip, and its content. */
type ZipEntry = [string, Blob];
