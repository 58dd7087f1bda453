/** Modules that build.mjs makes from files, and that load only when they are needed. */

declare module "embedded:lessons" {
  /** Each notebook's text by its file name, in the order of the course. */
  const lessons: Record<string, string>;
  export default lessons;
}

declare module "embedded:graphviz" {
  const workerSource: string;
  export default workerSource;
}
